//! Which workspaces use which version of a module.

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
