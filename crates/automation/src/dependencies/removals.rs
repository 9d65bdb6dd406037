//! Finds the outputs that a plan removes while a reader still uses them.
//!
//! Invariant: a use counts until a run shows that it has ended. Code that does not show which outputs it uses counts as
//! using all, unless its preview has succeeded without them.

use std::collections::BTreeMap;

use furrow_model::dependencies::effects::{Downstream, Status};
use furrow_model::dependencies::planned::OutputChanges;
use furrow_model::dependencies::{Names, UsedOutputs, used_among};
use furrow_model::ids::{ChangeSetId, OrganizationId, RunId, WorkspaceId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::origin::Origin;
use furrow_platform::{Result, Tx};
use furrow_runs::dependencies::reads;

/// A run whose plan changes outputs.
pub(super) struct Root {
    id: RunId,
    pub workspace: WorkspaceId,
    pub organization: OrganizationId,
    pub status: RunStatus,
    pub change_set: Option<ChangeSetId>,
    pub changes: OutputChanges,
    pub downstream: Option<Downstream>,
    /// Whether previews would come too late, because the run applies, was stopped, or has a successor.
    pub is_overtaken: bool,
}

impl Root {
    pub async fn load(tx: &mut Tx, id: RunId) -> Result<Option<Self>> {
        let row = sqlx::query!(
            r#"SELECT r.workspace_id, w.organization_id, r.status, r.change_set_id, r.downstream, p.changes,
                      r.status IN ('apply_queued', 'applying', 'applied', 'errored', 'canceled', 'discarded') OR w.deleted_at IS NOT NULL
                      OR EXISTS (SELECT FROM runs WHERE pull_request_id = r.pull_request_id AND workspace_id = w.id AND position > r.position)
                          AS "is_overtaken!"
               FROM runs r JOIN planned_outputs p ON p.run_id = r.id JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1"#,
            id.uuid()
        );
        Ok(row.fetch_optional(tx).await?.map(|row| Self {
            id,
            workspace: row.workspace_id,
            organization: row.organization_id,
            status: row.status,
            change_set: row.change_set_id,
            changes: row.changes.0,
            downstream: row.downstream.map(|it| it.0),
            is_overtaken: row.is_overtaken,
        }))
    }
}

/// What the root's own change does to a reader's code.
enum Edit {
    /// It does not edit it, or no run can tell what the new code uses.
    None,
    Uses(UsedOutputs),
    Planning,
    /// The reader's run waits for the root's apply, so only a run of its own can tell.
    NotPlanned,
}

async fn edit_of(tx: &mut Tx, root: &Root, reader: WorkspaceId) -> Result<Edit> {
    let runs = sqlx::query!(
        "SELECT r.id, r.status, r.origin FROM runs own JOIN runs r USING (repository_id, commit_id, workspace_id)
         WHERE own.change_set_id = $1 AND own.workspace_id = $2 AND own.origin = 'vcs' ORDER BY r.position DESC",
        root.change_set.map(ChangeSetId::uuid),
        reader.uuid()
    );
    let runs = runs.fetch_all(&mut *tx).await?;
    for run in runs.iter().filter(|run| !matches!(run.status, RunStatus::Planning | RunStatus::PlanQueued)) {
        if let Some(used) = reads::use_of(tx, run.id, root.workspace).await? {
            return Ok(Edit::Uses(used.outputs));
        }
    }
    let has_tried = runs.iter().any(|run| run.origin == Origin::Preview);
    Ok(match () {
        () if runs.iter().any(|run| run.status.is_making_plan()) => Edit::Planning,
        () if !has_tried && runs.iter().any(|run| run.status == RunStatus::Pending) => Edit::NotPlanned,
        () => Edit::None,
    })
}

#[derive(Default)]
pub(super) struct Removal {
    pub outputs: Names,
    /// Whether a run that is still to end may clear every reader.
    pub is_pending: bool,
    /// The readers whose new code must be planned to see what it uses.
    pub to_plan: Vec<WorkspaceId>,
    pub has_news: bool,
}

/// Records with each effect which removed outputs its reader still uses.
pub(super) async fn check(tx: &mut Tx, root: &Root) -> Result<Removal> {
    let (mut removal, mut is_certain, removed) = (Removal::default(), false, &root.changes.removed);
    if removed.is_empty() {
        return Ok(removal);
    }
    let readers = sqlx::query!(
        r#"SELECT e.workspace_id, e.effect, e.refusal, e.removed_outputs, CASE WHEN d.source_id IS NULL THEN '{}' ELSE d.outputs END AS outputs,
                  d.source_id IS NOT NULL AND e.workspace_id IN (SELECT workspace_id FROM runs WHERE change_set_id = $3) AS "is_edited!"
           FROM downstream_effects e LEFT JOIN current_dependencies d ON d.workspace_id = e.workspace_id AND d.source_id = $2
           WHERE e.run_id = $1"#,
        root.id.uuid(),
        root.workspace.uuid(),
        root.change_set.map(ChangeSetId::uuid),
    );
    let mut changed = BTreeMap::new();
    for reader in readers.fetch_all(&mut *tx).await? {
        let (mut used, is_previewing) = (reader.outputs.map(Names::from_iter), reader.effect.status == Status::Pending);
        let mut may_clear = false;
        // The same change may end a use, or begin one.
        if reader.is_edited {
            match edit_of(tx, root, reader.workspace_id).await? {
                Edit::Uses(now) => used = now,
                Edit::Planning => may_clear = true,
                Edit::NotPlanned if reader.refusal.is_none() && !root.is_overtaken => {
                    removal.to_plan.extend((!is_previewing).then_some(reader.workspace_id));
                    may_clear = true;
                }
                Edit::NotPlanned | Edit::None => {}
            }
        }
        let is_shown_unused = used.is_none() && reader.effect.status == Status::Planned && !may_clear;
        used.take_if(|_| may_clear);
        let still_used = Vec::from_iter(used_among(&used, removed).into_iter().filter(|_| !is_shown_unused));
        is_certain |= !(still_used.is_empty() || may_clear || used.is_none() && is_previewing);
        if still_used != reader.removed_outputs {
            changed.insert(reader.workspace_id.uuid(), still_used.clone());
        }
        removal.outputs.extend(still_used);
    }
    sqlx::query!(
        "UPDATE downstream_effects SET removed_outputs = ARRAY(SELECT jsonb_array_elements_text(value))
         FROM jsonb_each($2) WHERE run_id = $1 AND workspace_id = key::uuid",
        root.id.uuid(),
        serde_json::json!(changed)
    )
    .execute(tx)
    .await?;
    Ok(Removal { has_news: !changed.is_empty(), is_pending: !removal.outputs.is_empty() && !is_certain, ..removal })
}
