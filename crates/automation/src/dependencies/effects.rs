//! Reads what plans do to the workspaces that read their outputs.
//!
//! Invariant: of a reader that someone may not see, they learn only that it is affected.

use furrow_model::dependencies::Names;
use furrow_model::dependencies::effects::{Effect, list_names};
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_platform::Result;
use furrow_platform::scope::Scope;
use furrow_runs::Runs;
use furrow_runs::runs::Run;
use furrow_tenancy::access::{Action, Actor, Permitted};
use serde_json::{Value, json};

pub struct ReaderEffect {
    /// The run whose plan has this effect.
    pub run: RunId,
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub effect: Effect,
    /// The outputs that the plan removes, and that this reader still uses.
    pub removed_outputs: Names,
    pub preview: Option<RunId>,
    is_removal_pending: bool,
    scope: Scope,
    /// Whether it is in the run's repository, or the teams with access to the run's workspace all have access to it too.
    /// If that workspace has no team, neither may this one.
    is_near: bool,
}

impl ReaderEffect {
    /// Says what is removed and why there is no plan, in whole sentences. It may be empty.
    pub fn details(&self) -> String {
        let names = list_names(&self.removed_outputs);
        let removed = (!names.is_empty()).then(|| match () {
            () if self.is_removal_pending => format!("Removed, and perhaps still read there: {names}."),
            () if self.effect.may_use_any => {
                format!("Removed: {names}. The code there does not show which outputs it reads.")
            }
            () => format!("Removed, and still read there: {names}."),
        });
        let reason = Some(self.effect.reason.clone()).filter(|reason| !reason.is_empty());
        Vec::from_iter(removed.into_iter().chain(reason)).join(" ")
    }

    pub fn is_harmful(&self) -> bool {
        self.effect.is_harmful() || !self.removed_outputs.is_empty()
    }
}

#[derive(Default)]
pub struct Effects {
    /// The harmful ones come first.
    pub shown: Vec<ReaderEffect>,
    /// How many other readers are affected.
    pub hidden: usize,
}

impl Effects {
    fn split(all: Vec<ReaderEffect>, may_see: impl Fn(&ReaderEffect) -> bool) -> Self {
        let (shown, hidden): (Vec<_>, Vec<_>) = all.into_iter().partition(may_see);
        Self { shown, hidden: std::collections::HashSet::<_>::from_iter(hidden.iter().map(|it| it.workspace_id)).len() }
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty() && self.hidden == 0
    }
}

async fn load(app: &Runs, runs: &[&Run]) -> Result<Vec<ReaderEffect>> {
    let ids = Vec::from_iter(runs.iter().filter(|run| run.downstream.is_some()).map(|run| run.id.uuid()));
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let rows = sqlx::query!(
        r#"SELECT e.run_id, e.workspace_id, e.effect, e.removed_outputs, e.preview_id, r.downstream, w.name, w.organization_id, w.project_id,
                  coalesce(w.repository_id = r.repository_id, false) OR own_teams.ids <@ teams.ids AND (own_teams.ids <> '{}' OR teams.ids = '{}') AS "is_near!"
           FROM downstream_effects e JOIN workspaces w ON w.id = e.workspace_id JOIN runs r ON r.id = e.run_id JOIN workspaces own ON own.id = r.workspace_id,
           LATERAL (SELECT ARRAY(SELECT team_id FROM grants WHERE workspace_id = own.id OR project_id = own.project_id) AS ids) own_teams,
           LATERAL (SELECT ARRAY(SELECT team_id FROM grants WHERE workspace_id = w.id OR project_id = w.project_id) AS ids) teams
           WHERE e.run_id = ANY($1) AND w.deleted_at IS NULL ORDER BY lower(w.name), r.position"#,
        &ids
    );
    let mut all = Vec::from_iter(rows.fetch_all(&app.db).await?.into_iter().map(|row| ReaderEffect {
        run: row.run_id,
        workspace_id: row.workspace_id,
        workspace: row.name,
        effect: row.effect.0,
        removed_outputs: row.removed_outputs.into_iter().collect(),
        preview: row.preview_id,
        scope: Scope::workspace(row.organization_id, row.project_id, row.workspace_id),
        is_removal_pending: row.downstream.is_some_and(|it| it.is_removal_pending),
        is_near: row.is_near,
    }));
    all.sort_by_key(|it| !it.is_harmful());
    Ok(all)
}

/// The caller has checked that the actor may see the runs.
pub async fn of_runs(app: &Runs, actor: &Actor, runs: &[&Run]) -> Result<Effects> {
    Ok(Effects::split(load(app, runs).await?, |it| actor.rights(it.scope).has(Action::See)))
}

pub async fn of_run(app: &Runs, run: &Permitted<Run>) -> Result<Effects> {
    of_runs(app, run.actor(), &[run]).await
}

/// Returns the effects as a pull request's comment may show them. It is unknown who reads that, so it names only the
/// readers that no boundary separates from the run.
pub async fn for_comment(app: &Runs, runs: &[Run]) -> Result<Effects> {
    Ok(Effects::split(load(app, &Vec::from_iter(runs)).await?, |it| it.is_near))
}

/// Builds `input.run.downstream_effects`.
pub(crate) async fn for_policies(app: &Runs, run: &Run) -> Result<Value> {
    let describe = |it: ReaderEffect| {
        let (Effect { status, outputs, unknown_outputs, plan, .. }, counts) =
            (&it.effect, it.effect.plan.map(|plan| plan.counts));
        json!({
            "workspace_name": it.workspace, "status": status,
            "outputs": outputs, "unknown_outputs": unknown_outputs, "removed_outputs": it.removed_outputs,
            "resource_additions": counts.map(|it| it.add), "resource_changes": counts.map(|it| it.change),
            "resource_destructions": counts.map(|it| it.destroy), "resource_replacements": plan.map(|it| it.replacements),
        })
    };
    Ok(load(app, &[run]).await?.into_iter().map(describe).collect())
}

/// Returns the present and the earlier names of the run's affected readers that the actor may not see.
pub(crate) async fn hidden_names(app: &Runs, run: &Permitted<Run>) -> Result<Names> {
    if run.downstream.is_none() {
        return Ok(Names::new());
    }
    let readers = sqlx::query!(
        "SELECT w.id, w.name, e.first_name, w.organization_id, w.project_id FROM downstream_effects e JOIN workspaces w ON w.id = e.workspace_id
         WHERE e.run_id = $1",
        run.id.uuid()
    );
    let mut readers = readers.fetch_all(&app.db).await?;
    readers
        .retain(|it| !run.actor().rights(Scope::workspace(it.organization_id, it.project_id, it.id)).has(Action::See));
    Ok(readers.into_iter().flat_map(|it| [it.name, it.first_name]).collect())
}

/// For a preview, returns the run whose plan it previews, if the actor may see that.
pub async fn previewed_run(app: &Runs, preview: &Permitted<Run>) -> Result<Option<Permitted<Run>>> {
    let root = sqlx::query_scalar!("SELECT run_id FROM downstream_effects WHERE preview_id = $1", preview.id.uuid());
    let ids = Vec::from_iter(root.fetch_optional(&app.db).await?.map(RunId::uuid));
    Ok(preview.actor().filter_visible(furrow_runs::runs::load(app, &ids).await?).pop())
}
