//! Furrow's own dialect.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::arrange::{Draft, Hook, Shape};
use super::{Mistake, from_yaml, line_of, mistake};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    #[serde(default)]
    steps: Vec<Written>,
    on_failure: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    #[serde(rename = "type")]
    kind: Spanned<String>,
    name: Option<String>,
    team: Option<Spanned<String>>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    may_fail: bool,
    run: Option<String>,
    before_init: Option<String>,
    after_init: Option<String>,
    before: Option<String>,
    after: Option<String>,
    on_failure: Option<String>,
}

fn draft(step: Written) -> Result<Draft, Mistake> {
    let line = line_of(&step.kind);
    let shape = match step.kind.value.trim().to_lowercase().as_str() {
        "plan" => Shape::Plan,
        "plan-destroy" => Shape::PlanDestroy,
        "approval" => Shape::Approval,
        "apply" => Shape::Apply,
        "destroy" => Shape::Destroy,
        "script" => Shape::Script,
        other => {
            let known = "plan, approval, apply, destroy, plan-destroy or script";
            return mistake(line, format!("{other:?} is not a type of step. Give {known}."));
        }
    };
    let has_init = step.before_init.is_some() || step.after_init.is_some();
    if step.run.is_some() != (shape == Shape::Script) {
        return mistake(
            line,
            "A step of the type script has `run`, and no other has. Others take `before` and `after`.",
        );
    } else if shape == Shape::Script && (has_init || step.before.is_some() || step.after.is_some()) {
        return mistake(line, "A script has no hook but `on-failure`. Put it all in `run`.");
    } else if shape == Shape::Apply && has_init {
        return mistake(line, "An apply needs no init, since it gets what the plan left. Put this hook on the plan.");
    }
    let hooks = [
        (Hook::BeforeInit, step.before_init),
        (Hook::AfterInit, step.after_init),
        (Hook::Before, step.before.or(step.run)),
        (Hook::After, step.after),
        (Hook::Failure, step.on_failure),
    ];
    Ok(Draft {
        line,
        name: step.name,
        shape,
        team: step.team.map(|team| (line_of(&team), team.value)),
        env: step.env,
        may_fail: step.may_fail,
        hooks: hooks.into_iter().filter_map(|(hook, code)| Some((hook, code?))).collect(),
    })
}

/// Returns the steps, and the script that runs on any failure.
pub(super) fn read(text: &str) -> Result<(Vec<Draft>, Option<String>), Mistake> {
    let file = from_yaml::<Option<File>>(text)?.unwrap_or_default();
    if let Some(script) = file.on_failure.as_ref().filter(|script| script.value.contains('\0')) {
        return mistake(line_of(script), "A script cannot hold a NUL character.");
    }
    Ok((file.steps.into_iter().map(draft).collect::<Result<_, _>>()?, file.on_failure.map(|script| script.value)))
}
