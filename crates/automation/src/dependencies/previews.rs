//! Plans the readers of a run's outputs against the values that its plan would leave.
//!
//! Invariant: a run's effects change under its own workspace's row lock, and each preview is created in a transaction of
//! its own. No transaction here locks two workspaces.

use std::collections::BTreeMap;
use std::time::Duration;

use furrow_model::RunOptions;
use furrow_model::dependencies::effects::{Effect, PreviewCounts, Status};
use furrow_model::dependencies::previews::{self, NOT_OPTED_IN, Preview, Reader};
use furrow_model::dependencies::{Names, used_among};
use furrow_model::ids::{OrganizationId, RunId, WorkspaceId};
use furrow_model::protocol::Code;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::origin::Origin;
use furrow_model::tasks::Task;
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result, Tx};
use furrow_runs::dependencies::{planned, reads};
use furrow_runs::runs::{self, Request, downstream};
use furrow_runs::{Runs, StatusChange};
use furrow_tenancy::workspaces::{self, RowLock};
use sqlx::types::Json;

use super::removals::{self, Root};
use crate::drift::checks::use_last_applied_code;

/// The end of a preview queues the task at once. This covers a run that ends while the task is looking at it, and a
/// reader from which the state is no longer shared.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);
const NOT_SHARED: &str = "A state that it reads is in another backend, and is not shared with it in Furrow.";
const LACKS_VARIABLES: &str = "Its code is a pull request's, and one of its variables is withheld from those.";
const OVERTAKEN: &str = "The run applied or ended before this preview was done.";

/// A run to start in a reader. One without inputs only finds out which outputs the reader's new code uses.
struct Start {
    reader: WorkspaceId,
    inputs: Vec<(WorkspaceId, RunId)>,
}

#[derive(Default)]
struct Work {
    starts: Vec<Start>,
    cancels: Vec<(WorkspaceId, RunId)>,
    /// Whether an effect or a removal is still undecided, or a removal holds the run up.
    is_open: bool,
}

/// Loads every workspace that the root's outputs can reach.
async fn load_readers(tx: &mut Tx, root: &Root) -> Result<BTreeMap<WorkspaceId, Reader>> {
    let links = sqlx::query!(
        r#"WITH reached AS (SELECT all_downstream_of($1) AS id UNION SELECT $1)
           SELECT w.id, d.source_id AS "source!: WorkspaceId", d.outputs, w.triggers @> '{"upstream-previews": true}' AS "has_opted_in!",
                  NOT d.is_from_own_backend
                      OR EXISTS (SELECT FROM workspaces_with_shared_state WHERE workspace_id = d.source_id AND consumer_id = w.id) AS "is_shared!",
                  w.id IN (SELECT workspace_id FROM runs WHERE change_set_id = $2 AND origin = 'vcs') AS "is_edited!"
           FROM reached JOIN current_dependencies d ON d.source_id = reached.id JOIN workspaces w ON w.id = d.workspace_id"#,
        root.workspace.uuid(),
        root.change_set.map(|set| set.uuid()),
    );
    let mut readers = BTreeMap::<_, Reader>::new();
    for link in links.fetch_all(tx).await? {
        let reader = readers.entry(link.id).or_default();
        reader.sources.insert(link.source, link.outputs.map(Names::from_iter));
        reader.is_edited = link.is_edited;
        reader.obstacle = (!link.has_opted_in)
            .then_some(NOT_OPTED_IN)
            .or((!link.is_shared).then_some(NOT_SHARED))
            .or(reader.obstacle);
    }
    Ok(readers)
}

/// Says which outputs an ended preview has needed and could not have. Its code can differ from the code that the
/// dependency was observed in, so its result counts only if there are none.
async fn missed_outputs(tx: &mut Tx, preview: RunId) -> Result<Option<Preview>> {
    let inputs = sqlx::query!(
        "SELECT i.source_id, p.changes FROM preview_inputs i JOIN planned_outputs p ON p.run_id = i.source_run_id WHERE i.run_id = $1",
        preview.uuid()
    );
    let (mut unknown, mut deferred) = (Names::new(), Names::new());
    for input in inputs.fetch_all(&mut *tx).await? {
        if let Some(used) = reads::use_of(tx, preview, input.source_id).await? {
            unknown.extend(used_among(&used.outputs, &input.changes.unknown));
            deferred.extend(used_among(&used.outputs, &input.changes.changed).into_iter().filter(|_| used.is_deferred));
        }
    }
    Ok((!unknown.is_empty())
        .then_some(Preview::Unknown(unknown))
        .or((!deferred.is_empty()).then_some(Preview::Deferred(deferred))))
}

/// Tells each reader how its preview stands. Returns the previews' runs.
async fn load_previews(
    tx: &mut Tx,
    root: RunId,
    readers: &mut BTreeMap<WorkspaceId, Reader>,
) -> Result<BTreeMap<WorkspaceId, RunId>> {
    let rows = sqlx::query!(
        r#"SELECT e.workspace_id AS "workspace_id!", e.refusal, e.preview_id, e.effect AS "effect!", r.status AS "status?", r.outline, r.lacks_variables AS "lacks_variables?", s.counts AS "counts?", p.changes AS "changes?"
           FROM downstream_effects e LEFT JOIN runs r ON r.id = e.preview_id LEFT JOIN steps s ON s.run_id = r.id AND s.kind = 'plan'
           LEFT JOIN planned_outputs p ON p.run_id = r.id WHERE e.run_id = $1 AND (e.preview_id IS NOT NULL OR e.refusal IS NOT NULL)"#,
        root.uuid()
    );
    let mut runs = BTreeMap::new();
    for row in rows.fetch_all(&mut *tx).await? {
        runs.extend(row.preview_id.map(|run| (row.workspace_id, run)));
        let preview = match row.preview_id.zip(row.status) {
            None => Preview::Stopped(row.refusal.unwrap_or_default()),
            Some((_, status)) if !status.is_final() => Preview::Running,
            Some((_, RunStatus::Canceled | RunStatus::Discarded)) => {
                Preview::Stopped("Its preview was canceled.".into())
            }
            Some(_) if row.lacks_variables == Some(true) => Preview::Stopped(LACKS_VARIABLES.into()),
            Some((run, status)) => {
                let is_checked = matches!(row.effect.status, Status::Planned | Status::Failed);
                let missed = if is_checked { None } else { missed_outputs(tx, run).await? };
                let replacements = row.outline.map_or(0, |summary| summary.replacements());
                let plan = PreviewCounts { counts: row.counts.unwrap_or_default().0, replacements };
                match status {
                    _ if let Some(missed) = missed => missed,
                    RunStatus::PlannedAndFinished => Preview::Planned(plan, row.changes.unwrap_or_default().0),
                    _ => Preview::Failed,
                }
            }
        };
        readers.entry(row.workspace_id).or_default().preview = Some(preview);
    }
    Ok(runs)
}

/// Replaces the run's effects. Returns whether that has changed any.
async fn store_effects(tx: &mut Tx, run: RunId, effects: &[(WorkspaceId, Effect)]) -> Result<bool> {
    let (readers, effects): (Vec<_>, Vec<_>) = effects.iter().map(|(id, effect)| (id.uuid(), Json(effect))).unzip();
    let stored = sqlx::query!(
        "WITH gone AS (DELETE FROM downstream_effects WHERE run_id = $1 AND workspace_id <> ALL($2))
         INSERT INTO downstream_effects AS e (run_id, workspace_id, effect, first_name)
         SELECT $1, id, effect, name FROM unnest($2::uuid[], $3::jsonb[]) new (id, effect) JOIN workspaces USING (id)
         ON CONFLICT (run_id, workspace_id) DO UPDATE SET effect = excluded.effect WHERE e.effect <> excluded.effect",
        run.uuid(),
        &readers,
        effects as _,
    );
    Ok(stored.execute(tx).await?.rows_affected() > 0)
}

/// Records what is known of the run's effects, and returns the work that follows.
async fn review(app: &Runs, tx: &mut Tx, row: RowLock, id: RunId) -> Result<Work> {
    let Some(root) = Root::load(tx, id).await? else { return Ok(Work::default()) };
    let (mut work, mut has_news) = (Work::default(), false);
    let mut is_settled = root.downstream.as_ref().is_some_and(|it| it.is_settled);
    if !is_settled {
        let mut readers = load_readers(tx, &root).await?;
        let previews = load_previews(tx, id, &mut readers).await?;
        let mut decisions = previews::decide(root.workspace, &root.changes, &readers);
        while root.is_overtaken && decisions.iter().any(|it| it.effect.status == Status::Pending) {
            for it in decisions.iter().filter(|it| it.effect.status == Status::Pending) {
                work.cancels.extend(previews.get(&it.reader).map(|&run| (it.reader, run)));
                readers.entry(it.reader).or_default().preview = Some(Preview::Stopped(OVERTAKEN.into()));
            }
            decisions = previews::decide(root.workspace, &root.changes, &readers);
        }
        let mut effects = Vec::new();
        for it in decisions {
            let planned_by = |source| (source, previews.get(&source).copied().unwrap_or(id));
            let inputs = it.start_with.map(|sources| sources.into_iter().map(planned_by).collect());
            work.starts.extend(inputs.map(|inputs| Start { reader: it.reader, inputs }));
            effects.push((it.reader, it.effect));
        }
        has_news = store_effects(tx, id, &effects).await?;
        is_settled = effects.iter().all(|(_, effect)| effect.status != Status::Pending);
        if is_settled {
            planned::discard_values(tx, &Vec::from_iter(previews.into_values().chain([id]))).await?;
        }
        if effects.is_empty() && root.downstream.is_none() {
            return Ok(work);
        }
        // A policy may be waiting for the effects.
        if is_settled && root.status == RunStatus::PolicyChecking {
            tasks::enqueue(tx, root.organization, Task::CheckPolicies(id)).await?;
        }
    }
    let removal = removals::check(tx, &root).await?;
    work.starts.extend(removal.to_plan.iter().map(|&reader| Start { reader, inputs: Vec::new() }));
    let is_overridden = root.downstream.as_ref().is_some_and(|it| it.overridden_by.is_some());
    let is_waiting = !removal.outputs.is_empty() && !is_overridden && !root.is_overtaken && !root.status.is_final();
    work.is_open = !is_settled || removal.is_pending || is_waiting;
    let before = root.downstream.as_ref().map(|it| (it.is_settled, it.is_removal_pending, &it.removed_outputs));
    if has_news || removal.has_news || before != Some((is_settled, removal.is_pending, &removal.outputs)) {
        let values = (is_settled, removal.is_pending, removal.outputs);
        downstream::update(app, tx, row, id, |it| (it.is_settled, it.is_removal_pending, it.removed_outputs) = values)
            .await?;
    }
    Ok(work)
}

/// Creates the run in the reader. It has the code that the same change gives the reader, or else the code that the reader
/// has last applied, so that the plan shows as little as possible of other changes.
async fn start(app: &Runs, root: RunId, Start { reader, inputs }: &Start) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let mut workspace = workspaces::for_update(&mut tx, *reader).await?;
    let edited = sqlx::query_scalar!(
        "SELECT own.spec FROM runs r JOIN runs own ON own.change_set_id = r.change_set_id
         WHERE r.id = $1 AND own.workspace_id = $2 AND own.origin = 'vcs' AND own.repository_id = $3
           AND own.status NOT IN ('canceled', 'discarded') ORDER BY own.position DESC LIMIT 1",
        root.uuid(),
        reader.uuid(),
        workspace.repository.as_ref().map(|it| it.id.uuid()),
    );
    let (message, cause) = match inputs.is_empty() {
        false => ("Preview of an upstream change", format!("It reads the outputs that {root} has planned.")),
        true => (
            "Check of the outputs that it reads",
            format!("The plan of {root} removes an output that it has read so far."),
        ),
    };
    let mut request = Request { message: message.into(), ..Request::new(Origin::Preview, RunOptions::default()) };
    let edited = edited
        .fetch_optional(&mut *tx)
        .await?
        .filter(|spec| spec.pinned_commit().is_some() && workspace.module.is_none());
    let may_start = if inputs.is_empty() { edited.is_some() } else { workspace.settings.upstream_previews };
    match edited.map(|spec| spec.0.code) {
        Some(Code::Repository(source)) => workspace.source = Some(source),
        _ => match use_last_applied_code(&mut tx, &mut workspace, &mut request).await {
            Err(Error::Conflict(_)) => runs::use_released_tag(&mut tx, &mut workspace).await?,
            used => used?,
        },
    }
    let created = match may_start {
        true => runs::create_preview(app, &mut tx, workspace, request, cause, inputs).await,
        false => Err(Error::invalid("", "Its settings have just changed.")),
    };
    let (preview, refusal) = match created {
        Ok(run) => ((!inputs.is_empty()).then_some(run.uuid()), None),
        Err(error) if error.status() >= 500 => return Err(error),
        // The refusal can name the reader's variables, which those who see the upstream run may not read.
        Err(_) => (None, Some("No run can start in it. Starting one by hand shows why.")),
    };
    sqlx::query!(
        "UPDATE downstream_effects SET preview_id = coalesce($3, preview_id), refusal = $4 WHERE run_id = $1 AND workspace_id = $2",
        root.uuid(),
        reader.uuid(),
        preview,
        refusal,
    )
    .execute(&mut *tx)
    .await?;
    Ok(tx.commit().await?)
}

/// Runs the task that [`outputs_planned`] queues.
pub async fn advance(app: &Runs, run: RunId) -> Result<Next> {
    let workspace = sqlx::query_scalar!("SELECT workspace_id FROM runs WHERE id = $1", run.uuid());
    let Some(workspace) = workspace.fetch_optional(&app.db).await? else { return Ok(Next::Done) };
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, workspace).await?;
    let work = review(app, &mut tx, row, run).await?;
    tx.commit().await?;
    for (reader, preview) in work.cancels {
        let mut tx = app.db.begin().await?;
        let row = workspaces::lock_row(&mut tx, reader).await?;
        runs::supersede(
            app,
            &mut tx,
            row,
            preview,
            &format!("{run}, whose plan it previews, has applied, ended or been replaced."),
        )
        .await?;
        tx.commit().await?;
    }
    let mut next = if work.is_open { Next::RepeatAfter(RECHECK_INTERVAL) } else { Next::Done };
    for it in &work.starts {
        match Box::pin(start(app, run, it)).await {
            // The reader has just been deleted, which the next review sees.
            Err(Error::NotFound(_)) => {}
            started => {
                started?;
                next = Next::RepeatAfter(Duration::ZERO);
            }
        }
    }
    Ok(next)
}

/// Lists the affected readers of a plan that has just finished, so that a removal counts before the run can apply.
pub async fn outputs_planned(app: &Runs, tx: &mut Tx, row: RowLock, run: RunId) -> Result<()> {
    if review(app, tx, row, run).await?.is_open {
        let organization = sqlx::query_scalar!("SELECT organization_id FROM workspaces WHERE id = $1", row.id().uuid());
        let organization = organization.fetch_one(&mut *tx).await?;
        tasks::enqueue(tx, organization, Task::PreviewReaders(run)).await?;
    }
    Ok(())
}

/// Queues another look at each undecided run whose plan removes an output that this reader has used.
pub async fn recheck_removals(tx: &mut Tx, organization: OrganizationId, reader: WorkspaceId) -> Result<()> {
    let runs = sqlx::query_scalar!(
        "SELECT r.id FROM downstream_effects e JOIN runs r ON r.id = e.run_id WHERE e.workspace_id = $1 AND e.removed_outputs <> '{}'
         AND (r.finished_at IS NULL OR r.pull_request_id IS NOT NULL AND r.finished_at > now() - interval '30 days')",
        reader.uuid()
    );
    for run in runs.fetch_all(&mut *tx).await? {
        tasks::enqueue(tx, organization, Task::PreviewReaders(run)).await?;
    }
    Ok(())
}

/// Queues another look at the runs whose effects depend on this run's new status.
pub(crate) async fn status_changed(tx: &mut Tx, change: &StatusChange) -> Result<()> {
    if change.uses_removed_outputs && (change.to.is_final() || change.from == Some(RunStatus::Planning)) {
        recheck_removals(tx, change.organization, change.row.id()).await?;
    }
    let root = match change.origin {
        _ if !change.to.is_final() => None,
        Origin::Preview => {
            let root =
                sqlx::query_scalar!("SELECT run_id FROM downstream_effects WHERE preview_id = $1", change.run.uuid());
            root.fetch_optional(&mut *tx).await?
        }
        _ => change.has_pending_effects.then_some(change.run),
    };
    match root {
        Some(root) => tasks::enqueue(tx, change.organization, Task::PreviewReaders(root)).await,
        None => Ok(()),
    }
}
