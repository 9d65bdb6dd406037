//! The comment's lines about other workspaces, policies and run tasks.

use std::collections::{BTreeMap, BTreeSet};

use furrow_automation::dependencies::effects;
use furrow_automation::policies::checks;
use furrow_automation::run_tasks::stages;
use furrow_model::automation::policies::{Answer, CheckStatus, Level};
use furrow_model::run::tasks;
use furrow_platform::Result;
use furrow_runs::Runs;
use furrow_runs::runs::Run;

use super::text::one_line;

const MAX_EFFECTS: usize = 30;

/// Returns a line for each workspace that reads an output which the plans change.
pub(super) async fn downstream(app: &Runs, runs: &[Run]) -> Result<Vec<String>> {
    let effects = effects::for_comment(app, runs).await?;
    let mut lines = Vec::from_iter(effects.shown.iter().take(MAX_EFFECTS).map(|it| {
        let sign = if it.is_harmful() { '-' } else { '!' };
        let source = runs.iter().find(|run| run.id == it.run).map_or("", |run| &run.workspace);
        format!("{sign} {source}: this {} in {}. {}", it.effect.phrase(), it.workspace, it.details())
    }));
    let more = effects.shown.len().saturating_sub(MAX_EFFECTS) + effects.hidden;
    lines.extend(
        (more > 0).then(|| format!("! Affected workspaces that are not named here: {more}. The runs' pages say more.")),
    );
    for run in runs {
        let Some(it) = run.downstream.as_ref().filter(|it| !it.removed_outputs.is_empty() && !it.is_removal_pending)
        else {
            continue;
        };
        lines.push(match &it.overridden_by {
            Some(admin) => format!("! {}: {admin} has accepted the removal.", run.workspace),
            None => format!(
                "- {}: the check fails until the removed outputs are no longer read, or an admin overrides it.",
                run.workspace
            ),
        });
    }
    Ok(lines.iter().map(|line| one_line(line.trim_end())).collect())
}

/// Returns a line for each policy that did not pass in some workspace. Policy messages are left out, because they can
/// quote the plan.
pub(super) async fn policies(app: &Runs, runs: &[Run]) -> Result<Vec<String>> {
    let (mut failed, mut passed) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
    for run in runs {
        let Some(check) = checks::load(app, run).await? else { continue };
        for it in check.evaluations {
            let name = format!("{}/{}", it.set, it.policy);
            let is_overridden = it.level == Level::SoftMandatory && check.status == CheckStatus::Overridden;
            let (sign, what) = match it.answer {
                Answer::Passed => {
                    passed.insert(name);
                    continue;
                }
                Answer::Errored => ('-', "could not be evaluated"),
                Answer::Failed if is_overridden => ('!', "was overridden"),
                Answer::Failed => (if it.level == Level::Advisory { '!' } else { '-' }, "failed"),
            };
            failed
                .entry((name.clone(), format!("{sign} {name} ({}) {what}", it.level)))
                .or_default()
                .push(&run.workspace);
        }
    }
    passed.retain(|name| !failed.keys().any(|it| it.0 == *name));
    let lines = failed.iter().map(|((_, what), places)| one_line(&format!("{what} in {}", places.join(", "))));
    Ok(lines.chain((!passed.is_empty()).then(|| format!("+ {} passed", passed.len()))).collect())
}

/// Returns a line for each run task that did not pass in some workspace. Its message can quote the plan, and is left out.
pub(super) async fn run_tasks(app: &Runs, runs: &[Run]) -> Result<Vec<String>> {
    let mut failed = BTreeMap::<_, BTreeSet<&str>>::new();
    for run in runs {
        for stage in stages::load_for(app, run).await? {
            for it in &stage.results {
                let sign = if it.level == tasks::Level::Advisory || stage.overridden_by.is_some() { '!' } else { '-' };
                let what = match it.status {
                    tasks::Status::Failed | tasks::Status::Errored if stage.overridden_by.is_some() => "was overridden",
                    tasks::Status::Failed => "failed",
                    tasks::Status::Errored => "gave no verdict",
                    _ => continue,
                };
                failed
                    .entry(format!("{sign} {} ({}) {what}", it.task_name, it.level))
                    .or_default()
                    .insert(&run.workspace);
            }
        }
    }
    Ok(failed
        .into_iter()
        .map(|(what, places)| one_line(&format!("{what} in {}", Vec::from_iter(places).join(", "))))
        .collect())
}
