//! Which workspaces use which version of a module.

use furrow_model::ids::{ModuleVersionId, RunId, WorkspaceId};
use furrow_model::modules::{GENERIC_HOST, Installed};

use super::modules::Module;
use crate::access::Permitted;
use crate::jobs::JobAccess;
use crate::workspaces::{self, Workspace};
use crate::{App, Result, Tx};

/// Notes what a plan has installed. Only that of the run's own organization counts.
pub async fn report(app: &App, job: JobAccess, installed: Vec<Installed>) -> Result<()> {
    job.require_running()?;
    let own = installed.iter().filter_map(|it| {
        let [host, namespace, name, system] = it.address()?;
        let is_ours = host == GENERIC_HOST || host.eq_ignore_ascii_case(app.public_host());
        is_ours.then(|| format!("{} {}", [namespace, name, system].join("/").to_lowercase(), it.version))
    });
    // A module workspace's root calls one module, which the engines list with no dot in its key.
    let called =
        installed.iter().find(|it| !it.key.contains('.')).and_then(|it| furrow_model::modules::version(&it.version));
    sqlx::query!(
        "UPDATE runs r SET module_version = CASE WHEN spec -> 'code' ? 'module' THEN $3 END, module_version_ids = ARRAY(
             SELECT v.id FROM workspaces w JOIN organizations o ON o.id = w.organization_id
             JOIN modules m ON m.organization_id = o.id JOIN module_versions v ON v.module_id = m.id
             WHERE w.id = r.workspace_id AND lower(o.name || '/' || m.name || '/' || m.system) || ' ' || v.version = ANY($2))
         WHERE id = $1",
        job.run_id.uuid(),
        &Vec::from_iter(own),
        called.map(|version| version.to_string()),
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// Called as a run applies, or finds nothing to do. Only a destroy that has ended leaves none.
pub(crate) async fn adopt(tx: &mut Tx, run: RunId, has_settled: bool) -> Result<()> {
    sqlx::query!(
        r#"UPDATE workspaces w
           SET module_version_ids = CASE WHEN $2 AND r.spec -> 'options' @> '{"destroy": true}'
                                          AND r.spec -> 'options' -> 'targets' = '[]'
                                          AND coalesce(r.spec -> 'options' -> 'exclude', '[]') = '[]' THEN '{}' ELSE r.module_version_ids END
           FROM runs r WHERE r.id = $1 AND w.current_run_id = r.id AND NOT r.spec -> 'options' @> '{"refresh_only": true}'
             AND (w.module_version_ids <> '{}' OR r.module_version_ids <> '{}')"#,
        run.uuid(),
        has_settled,
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub struct Use {
    pub version_id: ModuleVersionId,
    pub version: String,
    pub is_withdrawn: bool,
    pub workspace: Permitted<Workspace>,
}

/// Newest version first. Also returns how many uses are by workspaces that the reader may not see.
pub async fn list(app: &App, module: &Permitted<Module>) -> Result<(Vec<Use>, usize)> {
    let rows = sqlx::query!(
        r#"SELECT v.id, v.version, v.blob_id, w.id AS "workspace: WorkspaceId"
           FROM module_versions v JOIN workspaces w ON w.module_version_ids @> ARRAY[v.id] AND w.module_version_ids <> '{}'
           WHERE v.module_id = $1 AND w.deleted_at IS NULL ORDER BY lower(w.name)"#,
        module.id.uuid()
    );
    let mut rows = rows.fetch_all(&app.db).await?;
    rows.sort_by_cached_key(|row| super::newest_first(&row.version));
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
