//! Collects the observed paths of each workspace: the files and folders that its runs read in its repository.
//!
//! Invariant: an observed path is dropped only when an ordinary plan of the workspace's current code, settings and
//! variables has succeeded without reading it. While the paths are stale, every change affects the workspace.

use furrow_model::code::observed::{self, Changed, Observation, Source, ancestors};
use furrow_model::run::lifecycle::StepKind;
use furrow_model::workflow::Point;
use furrow_model::{RunOptions, WorkingDirectory};
use furrow_platform::database::BEGIN_WITH_GENERIC_PLANS;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::jobs::JobAccess;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::sources::repositories::Repository;
use furrow_tenancy::workspaces::{self, Workspace, observed_paths};

use crate::tracking::{self, Matcher};

/// Adds the paths that a job has read. A complete report from an ordinary, current plan replaces the earlier paths.
pub async fn report(app: &Runs, job: JobAccess, Observation { paths: seen, is_complete }: Observation) -> Result<()> {
    let mut tx = app.db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?;
    job.lock_while_running(&mut tx).await?;
    observed_paths::ensure_exists(&mut tx, job.workspace_id).await?;
    let row = sqlx::query!(
        r#"SELECT o.paths, o.lacks_apply_scripts, r.spec, r.created_at, r.pull_request_id IS NULL AND r.variable_keys = '{}'
                  AND r.spec ->> 'engine_version' = w.engine_version
                  AND r.created_at >= greatest(o.doubted_at, o.observed_at)
                  AND (NOT r.plan_only AND NOT r.save_plan AND r.origin <> 'drift-repair' OR coalesce(r.binding -> 'commit' ->> 'id' = h.commit_id, true)) AS "is_current!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id AND w.repository_id = r.repository_id
           JOIN observations o ON o.workspace_id = w.id LEFT JOIN handled_commits h ON h.workspace_id = w.id
           WHERE r.id = $1 AND r.origin <> 'preview' FOR UPDATE OF o"#,
        job.run_id.uuid(),
    );
    let Some(row) = row.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let mut points = row.spec.workflow.iter().flat_map(|workflow| workflow.scripts()).map(|(_, script)| script.point);
    // Scripts that run after the plan have run before without being observed, and only another apply can show what they
    // read.
    let has_unseen_scripts = row.lacks_apply_scripts
        && points.any(|it| matches!(it, Point::WithChanges | Point::BeforeApply | Point::AfterApply));
    let replaces = is_complete
        && job.kind == StepKind::Plan
        && row.is_current
        && !row.spec.is_trial
        && row.spec.options == RunOptions::default()
        && !has_unseen_scripts;
    let mut paths = row.paths.0;
    // Keep the paths that provisioners and scripts after the plan have read, because those do not run with every plan.
    paths.retain(|_, (_, source)| !replaces || matches!(source, Source::Apply | Source::Script));
    seen.into_iter().for_each(|(path, (kind, source))| observed::note(&mut paths, path, kind, source));
    let lacks_apply_scripts = row.lacks_apply_scripts && job.kind == StepKind::Plan && !replaces;
    observed_paths::save(&mut tx, job.workspace_id, paths, replaces.then_some(row.created_at), lacks_apply_scripts)
        .await?;
    Ok(tx.commit().await?)
}

/// Lists the workspaces that a change to this file or folder would affect, each with the reason.
pub async fn affected(
    app: &Runs,
    repository: &Permitted<Repository>,
    typed: &str,
) -> Result<Vec<(Permitted<Workspace>, String)>> {
    let path = WorkingDirectory::parse(typed).ok().filter(|path| !path.as_str().is_empty());
    let path = path
        .ok_or_else(|| Error::invalid("path", "Give a path from the repository's root, such as data/users.yaml."))?
        .to_string();
    let listings = ancestors(&path).take(1).map(|folder| (folder.to_owned(), path.clone())).collect();
    // Try the path as an edited file first, and then as an added or removed one. An edit is the likelier reason if both
    // apply.
    let changes =
        [Changed { paths: vec![path.clone()], ..Changed::default() }, Changed { paths: vec![path], listings }];
    let (mut matcher, mut reasons) = (Matcher::default(), Vec::new());
    for workspace in tracking::load(app, repository.id).await? {
        reasons
            .extend(changes.iter().find_map(|it| matcher.reason(&workspace, it)).map(|reason| (workspace.id, reason)));
    }
    let seen = workspaces::find_all(app, repository.actor(), &Vec::from_iter(reasons.iter().map(|it| it.0))).await?;
    let mut reasons = std::collections::HashMap::<_, _>::from_iter(reasons);
    Ok(seen
        .into_iter()
        .filter_map(|workspace| reasons.remove(&workspace.id).map(|reason| (workspace, reason)))
        .collect())
}
