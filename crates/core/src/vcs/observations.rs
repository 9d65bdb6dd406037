//! The record of what each workspace reads in its repository.
//!
//! Invariant: a path leaves the record only when an ordinary plan of the workspace's present code, settings and
//! variables has ended well without it. Until such a plan, every change concerns the workspace.

use furrow_model::RunOptions;
use furrow_model::ids::WorkspaceId;
use furrow_model::observed::{self, Changed, MAX_PATHS, Observation, Paths, Source, ancestors};
use furrow_model::workflow::Point;
use furrow_model::{WorkingDirectory, lifecycle::StepKind};
use sqlx::types::Json;

use super::followers::{self, Matcher};
use super::repositories::Repository;
use crate::access::Permitted;
use crate::jobs::JobAccess;
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Tx};

pub async fn of(app: &App, workspace: &Permitted<Workspace>) -> Result<Paths> {
    let paths = sqlx::query_scalar!("SELECT paths FROM observations WHERE workspace_id = $1", workspace.id.uuid());
    Ok(paths.fetch_optional(&app.db).await?.unwrap_or_default().0)
}

/// For when the workspace's code or settings have changed.
pub(crate) async fn doubt(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    sqlx::query!("SELECT FROM doubt_observations(ARRAY[$1::uuid])", workspace.uuid()).execute(tx).await?;
    Ok(())
}

pub async fn report(app: &App, job: JobAccess, Observation { paths: seen, is_complete }: Observation) -> Result<()> {
    let mut tx = app.db.begin().await?;
    job.locked_with_workspace(&mut tx).await?.require_running()?;
    sqlx::query!("INSERT INTO observations (workspace_id) VALUES ($1) ON CONFLICT DO NOTHING", job.workspace_id.uuid())
        .execute(&mut *tx)
        .await?;
    let row = sqlx::query!(
        r#"SELECT o.paths, o.lacks_apply_scripts, r.spec, r.created_at, r.pull_request_id IS NULL AND r.variable_keys = '{}'
                  AND r.spec ->> 'engine_version' = w.engine_version
                  AND r.created_at >= greatest(o.doubted_at, o.observed_at)
                  AND (NOT r.plan_only AND NOT r.save_plan AND r.origin <> 'drift-repair' OR coalesce(r.binding -> 'commit' ->> 'id' = h.commit_id, true)) AS "is_current!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id AND w.repository_id = r.repository_id
           JOIN observations o ON o.workspace_id = w.id LEFT JOIN handled_commits h ON h.workspace_id = w.id
           WHERE r.id = $1 FOR UPDATE OF o"#,
        job.run_id.uuid()
    );
    let Some(row) = row.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let mut points = row.spec.workflow.iter().flat_map(|workflow| workflow.scripts()).map(|(_, script)| script.point);
    // These scripts have run before, and it takes another apply to see what they read.
    let has_unseen_scripts = row.lacks_apply_scripts
        && points.any(|it| matches!(it, Point::WithChanges | Point::BeforeApply | Point::AfterApply));
    let replaces = is_complete
        && job.kind == StepKind::Plan
        && row.is_current
        && row.spec.options == RunOptions::default()
        && !has_unseen_scripts;
    let mut paths = row.paths.0;
    // A provisioner, or a script after the plan, runs only now and then, so what it has read stays.
    paths.retain(|_, (_, source)| !replaces || matches!(source, Source::Apply | Source::Script));
    seen.into_iter().for_each(|(path, (kind, source))| observed::note(&mut paths, path, kind, source));
    let is_over = paths.len() > MAX_PATHS;
    sqlx::query!(
        "UPDATE observations SET paths = $2, observed_at = CASE WHEN $3 THEN NULL ELSE coalesce($4, observed_at) END,
             lacks_apply_scripts = $5 WHERE workspace_id = $1",
        job.workspace_id.uuid(),
        Json(Paths::from_iter(paths.into_iter().take(MAX_PATHS))) as _,
        is_over,
        replaces.then_some(row.created_at),
        row.lacks_apply_scripts && job.kind == StepKind::Plan && !replaces,
    )
    .execute(&mut *tx)
    .await?;
    Ok(tx.commit().await?)
}

/// The workspaces that a change to the file or in the folder would concern, each with the reason.
pub async fn affected(
    app: &App,
    repository: &Permitted<Repository>,
    typed: &str,
) -> Result<Vec<(Permitted<Workspace>, String)>> {
    let path = WorkingDirectory::parse(typed).ok().filter(|path| !path.as_str().is_empty());
    let path = path
        .ok_or_else(|| Error::invalid("path", "Give a path from the repository's root, such as data/users.yaml."))?
        .to_string();
    let listings = ancestors(&path).take(1).map(|folder| (folder.to_owned(), path.clone())).collect();
    // An edit is the likelier reason, where both hold.
    let changes =
        [Changed { paths: vec![path.clone()], ..Changed::default() }, Changed { paths: vec![path], listings }];
    let (mut matcher, mut reasons) = (Matcher::default(), Vec::new());
    for follower in followers::load(app, repository.id).await? {
        reasons.extend(changes.iter().find_map(|it| matcher.reason(&follower, it)).map(|reason| (follower.id, reason)));
    }
    let seen = workspaces::find_all(app, repository.actor(), &Vec::from_iter(reasons.iter().map(|it| it.0))).await?;
    let mut reasons = std::collections::HashMap::<_, _>::from_iter(reasons);
    Ok(seen
        .into_iter()
        .filter_map(|workspace| reasons.remove(&workspace.id).map(|reason| (workspace, reason)))
        .collect())
}
