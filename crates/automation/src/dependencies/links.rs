//! Lists the links between workspaces, for the map and for one workspace.

use std::collections::HashMap;

use furrow_model::dependencies::{self, Names, UsedOutputs};
use furrow_model::ids::{OrganizationId, ProjectId, WorkspaceId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::Result;
use furrow_platform::scope::Scope;
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{HIDDEN_NAME, Workspace};
use uuid::Uuid;

/// A workspace at one end of a link.
#[derive(Clone)]
pub struct End {
    pub id: WorkspaceId,
    pub name: String,
    pub project_id: ProjectId,
    pub project: String,
    /// The status of its current run.
    pub status: Option<RunStatus>,
    pub upstream_previews: bool,
    pub may_manage: bool,
}

/// `reader` depends on `source`. An end is `None` if the actor may not see it, and then the link shows nothing else.
pub struct Link {
    pub reader: Option<End>,
    pub source: Option<End>,
    /// Whether it is a run trigger, and not an observed dependency.
    pub is_run_trigger: bool,
    pub outputs: UsedOutputs,
    /// Whether one of those outputs has changed since the reader last applied.
    pub is_outdated: bool,
    /// The number of the circle that it is part of.
    pub circle: Option<usize>,
}

pub fn name_of(end: &Option<End>) -> &str {
    end.as_ref().map_or(HIDDEN_NAME, |end| &end.name)
}

/// Loads the links of which the actor may see an end, by the names of their readers and sources. `around` limits them to
/// those of one workspace.
async fn load(
    app: &Runs,
    actor: &Actor,
    organization: OrganizationId,
    around: Option<WorkspaceId>,
) -> Result<Vec<Link>> {
    // For one workspace, the links among those that it reaches are needed too, since they close its circles.
    let rows = sqlx::query!(
        r#"WITH wanted AS (
               SELECT id FROM workspaces WHERE organization_id = $1 AND $2::uuid IS NULL
               UNION SELECT $2 UNION SELECT all_downstream_of($2) WHERE $2 IN (SELECT all_upstream_of($2))
           ), links AS (
               SELECT workspace_id, source_id, outputs, false AS is_run_trigger FROM current_dependencies
               UNION ALL SELECT workspace_id, source_id, NULL, true FROM run_triggers
           )
           SELECT l.workspace_id AS "reader!: WorkspaceId", l.source_id AS "source!: WorkspaceId", l.outputs, l.is_run_trigger AS "is_run_trigger!",
                  EXISTS (SELECT FROM outdated_reads WHERE workspace_id = l.workspace_id AND source_id = l.source_id) AS "is_outdated!"
           FROM links l WHERE l.workspace_id IN (SELECT id FROM wanted) OR l.source_id = $2"#,
        organization.uuid(),
        around.map(WorkspaceId::uuid),
    );
    let mut rows = rows.fetch_all(&app.db).await?;
    let ids: Vec<Uuid> = rows.iter().flat_map(|row| [row.reader.uuid(), row.source.uuid()]).collect();
    let workspaces = sqlx::query!(
        r#"SELECT w.id, w.name, w.project_id, p.name AS project, w.run_status AS "status: RunStatus",
                  w.triggers @> '{"upstream-previews": true}' AS "upstream_previews!"
           FROM workspaces w JOIN projects p ON p.id = w.project_id WHERE w.id = ANY($1) AND w.deleted_at IS NULL"#,
        &ids
    );
    let ends = HashMap::<_, _>::from_iter(workspaces.fetch_all(&app.db).await?.into_iter().map(|it| {
        let rights = actor.rights(Scope::workspace(organization, it.project_id, it.id));
        let (id, name, project_id, project, status, upstream_previews) =
            (it.id, it.name, it.project_id, it.project, it.status, it.upstream_previews);
        let may_manage = rights.has(Action::ManageWorkspace);
        (
            id,
            rights.has(Action::See).then_some(End {
                id,
                name,
                project_id,
                project,
                status,
                upstream_previews,
                may_manage,
            }),
        )
    }));
    rows.retain(|row| ends.contains_key(&row.reader) && ends.contains_key(&row.source));
    let circles = dependencies::circles(rows.iter().map(|row| (row.source, row.reader)));
    rows.retain(|row| around.is_none_or(|id| id == row.reader || id == row.source));
    let links = rows.into_iter().map(|row| {
        let (reader, source) = (ends[&row.reader].clone(), ends[&row.source].clone());
        let is_shown = reader.is_some() && !row.is_run_trigger;
        Link {
            is_run_trigger: row.is_run_trigger,
            outputs: row.outputs.filter(|_| is_shown).map(Names::from_iter),
            is_outdated: row.is_outdated && is_shown,
            circle: circles
                .get(&row.reader)
                .copied()
                .filter(|&it| reader.is_some() && circles.get(&row.source) == Some(&it)),
            reader,
            source,
        }
    });
    let mut links = Vec::from_iter(links.filter(|link| link.reader.is_some() || link.source.is_some()));
    let key = |end: &Option<End>| (end.is_none(), name_of(end).to_lowercase());
    links.sort_by_cached_key(|link| (key(&link.reader), key(&link.source), link.is_run_trigger));
    Ok(links)
}

/// Returns the observed dependencies and the run triggers.
pub async fn of_organization(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Link>> {
    load(app, organization.actor(), organization.id, None).await
}

/// A workspace's observed dependencies, in both directions.
pub struct Observed {
    pub sources: Vec<Link>,
    pub readers: Vec<Link>,
}

pub async fn of_workspace(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Observed> {
    let links = load(app, workspace.actor(), workspace.organization_id, Some(workspace.id)).await?;
    let is_own = |link: &Link| link.reader.as_ref().is_some_and(|reader| reader.id == workspace.id);
    let (sources, readers) = links.into_iter().filter(|link| !link.is_run_trigger).partition(is_own);
    Ok(Observed { sources, readers })
}

/// Returns a sentence that names the workspaces which read this one's outputs, if any do.
pub async fn describe_readers(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Option<String>> {
    let readers = of_workspace(app, workspace).await?.readers;
    let shown = Names::from_iter(readers.iter().filter_map(|link| Some(link.reader.as_ref()?.name.clone())));
    let hidden = (readers.len() > shown.len()).then(|| format!("{} that you cannot see", readers.len() - shown.len()));
    let parts = Vec::from_iter(
        (!shown.is_empty()).then(|| dependencies::effects::list_names(&shown)).into_iter().chain(hidden),
    );
    Ok((!parts.is_empty()).then(|| format!("Other workspaces read its outputs: {}.", parts.join(", and "))))
}
