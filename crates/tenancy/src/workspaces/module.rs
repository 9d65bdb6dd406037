//! The module that a workspace runs in place of a root configuration.

use furrow_model::modules::Call;
use furrow_platform::{Error, Result, Tx};
use sqlx::types::Json;

use super::{Changes, Workspace};
use crate::access::{Action, Actor};

/// Validates the module in `changes`. If they give a connection but no repository, this adds the module's repository.
pub(super) fn prepare(now: Option<&Workspace>, changes: &mut Changes) -> Result<()> {
    if let Some(Some(call)) = &mut changes.module {
        *call = std::mem::take(call).checked().map_err(|(field, why)| Error::invalid(field, why))?;
    }
    if let (Some(None), Some(now)) = (&changes.module, now)
        && now
            .repository
            .as_ref()
            .is_some_and(|it| Some(&it.identifier) == now.module.as_ref().and_then(Call::repository).as_ref())
        && !matches!(changes.source, Some(None))
        && changes.source.iter().flatten().all(|it| it.other_repository(Some(now)).is_none())
    {
        let why = "The repository is the module's own, so the next push would run its root and destroy what the module \
                   has made. Clear or change the repository as well.";
        return Err(Error::invalid("module", why));
    }
    let call = changes.module.as_ref().map_or(now.and_then(|it| it.module.as_ref()), Option::as_ref);
    if let Some(Some(source)) = &mut changes.source
        && source.connection.flatten().is_some()
        && source
            .repository
            .as_ref()
            .map_or(now.is_none_or(|it| it.repository.is_none()), |typed| typed.trim().is_empty())
        && let Some(address) = call.and_then(Call::repository)
    {
        source.repository = Some(address);
    }
    Ok(())
}

pub(super) async fn save(tx: &mut Tx, actor: &Actor, now: &Workspace, call: Option<Call>) -> Result<()> {
    let path = call.as_ref().and_then(Call::local_path);
    if path.is_some() && path != now.module.as_ref().and_then(Call::local_path) {
        actor.site().require(Action::UseLocalPaths)?;
    }
    let cleared = sqlx::query_scalar!(
        r#"SELECT cleared_module AS "call: Json<Call>" FROM workspaces WHERE id = $1"#,
        now.id.uuid()
    );
    let cleared = cleared.fetch_one(&mut *tx).await?;
    let call = call.map(|call| match now.module.as_ref().or(cleared.as_deref()) {
        Some(previous) => call.after(previous),
        None => Call { former_names: Vec::new(), ..call },
    });
    // A workspace that runs a module handles no commits, so its handled commit is deleted before it goes stale.
    sqlx::query!(
        "WITH forgotten AS (DELETE FROM handled_commits WHERE workspace_id = $1 AND $2::jsonb IS NOT NULL)
         UPDATE workspaces SET module = $2, cleared_module = CASE WHEN $2 IS NULL THEN coalesce(module, cleared_module) END WHERE id = $1",
        now.id.uuid(),
        call.map(Json) as _,
    )
    .execute(tx)
    .await?;
    Ok(())
}
