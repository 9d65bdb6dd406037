//! Which workspaces use which version of a module.

use furrow_model::code::versions::Constraint;
use furrow_model::ids::{ModuleVersionId, WorkspaceId};
use furrow_model::modules::{GENERIC_HOST, Installed};
use furrow_platform::Result;
use furrow_runs::jobs::JobAccess;
use furrow_runs::{Runs, runs};
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::{self, Workspace};

use super::Module;

/// Records the module versions that a plan has installed. Only modules of the run's own organization are counted.
pub async fn report(app: &Runs, job: JobAccess, installed: Vec<Installed>) -> Result<()> {
    job.require_running()?;
    let own = installed.iter().filter_map(|it| {
        let [host, namespace, name, system] = it.address()?;
        let is_ours = host == GENERIC_HOST || host.eq_ignore_ascii_case(app.public_host());
        is_ours.then(|| format!("{} {}", [namespace, name, system].join("/").to_lowercase(), it.version))
    });
    // A module workspace's root calls one module, which the engines list with no dot in its key.
    let called =
        installed.iter().find(|it| !it.key.contains('.')).and_then(|it| furrow_model::modules::version(&it.version));
    let mut db = app.db.acquire().await?;
    let versions = sqlx::query_scalar!(
        r#"SELECT v.id AS "id: uuid::Uuid" FROM workspaces w JOIN organizations o ON o.id = w.organization_id
           JOIN modules m ON m.organization_id = o.id JOIN module_versions v ON v.module_id = m.id
           WHERE w.id = $1 AND lower(o.name || '/' || m.name || '/' || m.system) || ' ' || v.version = ANY($2)"#,
        job.workspace_id.uuid(),
        &Vec::from_iter(own),
    );
    let versions = versions.fetch_all(&mut *db).await?;
    runs::store::set_module_versions(&mut db, job.run_id, &versions, called.map(|version| version.to_string())).await
}

pub struct Use {
    pub version_id: ModuleVersionId,
    pub version: String,
    pub is_withdrawn: bool,
    pub workspace: Permitted<Workspace>,
}

/// Lists the module's uses, newest version first. Also returns how many uses are by workspaces that the actor may not
/// see.
pub async fn list(app: &Runs, module: &Permitted<Module>) -> Result<(Vec<Use>, usize)> {
    let rows = sqlx::query!(
        r#"SELECT v.id, v.version, v.blob_id, w.id AS "workspace: WorkspaceId"
           FROM module_versions v JOIN workspaces w ON w.module_version_ids @> ARRAY[v.id] AND w.module_version_ids <> '{}'
           WHERE v.module_id = $1 AND w.deleted_at IS NULL ORDER BY lower(w.name)"#,
        module.id.uuid()
    );
    let mut rows = rows.fetch_all(&app.db).await?;
    rows.sort_by_cached_key(|row| crate::newest_first(&row.version));
    let seen = workspaces::find_all(app, module.actor(), &Vec::from_iter(rows.iter().map(|row| row.workspace))).await?;
    let (seen, total) =
        (std::collections::HashMap::<_, _>::from_iter(seen.into_iter().map(|it| (it.id, it))), rows.len());
    let uses = Vec::from_iter(rows.into_iter().filter_map(|row| {
        let workspace = seen.get(&row.workspace)?.clone();
        Some(Use { version_id: row.id, version: row.version, is_withdrawn: row.blob_id.is_none(), workspace })
    }));
    let hidden = total - uses.len();
    Ok((uses, hidden))
}

/// A version of a module workspace's module that is newer than the one that the workspace uses.
pub struct Upgrade {
    pub module: Permitted<Module>,
    pub used: String,
    pub latest: String,
    /// Whether the workspace's version constraint allows `latest`, so that its next run would use it.
    pub is_allowed: bool,
}

/// Looks for a newer version, if the workspace runs a module from its own organization's registry.
pub async fn upgrade_for(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Option<Upgrade>> {
    let Some(call) = &workspace.module else { return Ok(None) };
    let called = Installed { source: call.source.clone(), ..Installed::default() };
    let Some([host, namespace, name, system]) = called.address() else { return Ok(None) };
    let is_ours = host == GENERIC_HOST || host.eq_ignore_ascii_case(app.public_host());
    if !is_ours || !namespace.eq_ignore_ascii_case(&workspace.organization) {
        return Ok(None);
    }
    let module = super::load(app, super::ModuleQuery::Named(workspace.organization_id, name, system)).await?.pop();
    let (Ok(module), Ok(constraint)) = (workspace.actor().see(module), call.version.parse::<Constraint>()) else {
        return Ok(None);
    };
    let applied = sqlx::query_scalar!(
        "SELECT v.version FROM module_versions v JOIN workspaces w ON v.id = ANY(w.module_version_ids)
         WHERE w.id = $1 AND v.module_id = $2 LIMIT 1",
        workspace.id.uuid(),
        module.id.uuid()
    );
    let applied = applied.fetch_optional(&app.db).await?.and_then(|text| furrow_model::modules::version(&text));
    let allowed = || {
        module.published().filter_map(|it| furrow_model::modules::version(&it.version)).find(|it| constraint.allows(it))
    };
    let latest = module.latest().and_then(|it| furrow_model::modules::version(&it.version));
    let Some((used, latest)) = applied.or_else(allowed).zip(latest).filter(|(used, latest)| latest > used) else {
        return Ok(None);
    };
    Ok(Some(Upgrade {
        used: used.to_string(),
        latest: latest.to_string(),
        is_allowed: constraint.allows(&latest),
        module,
    }))
}
