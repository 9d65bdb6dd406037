//! The repository and the branch that a workspace tracks.

use furrow_git::hosts::Provider;
use furrow_model::ids::{ConnectionId, OrganizationId, RepositoryId, WorkspaceId};
use furrow_model::workspace::triggers::Triggers;
use furrow_platform::{Error, Result, Tx};

use super::settings::invalid;
use super::{Workspace, WorkspaceForUpdate, for_update};
use crate::Tenancy;
use crate::access::Actor;
use crate::sources::repositories::{self, IDENTIFIER, ResolvedRepository};
use crate::sources::repository_tasks;

#[derive(Clone, Debug)]
pub struct TrackedRepository {
    pub id: RepositoryId,
    /// The address or name that the user gave.
    pub identifier: String,
    /// The repository's name as its host spells it.
    pub name: String,
    pub provider: Option<Provider>,
    /// Whether the last poll failed to fetch the repository.
    pub is_unreadable: bool,
    pub hook_url: Option<String>,
    /// Whether the workspace's handled commit has no code in the working directory.
    pub lacks_folder: bool,
    /// Whether the list of the paths that the workspace's runs read is complete.
    pub is_observed: bool,
    /// Whether the workspace has ever had a run.
    pub has_run: bool,
}

#[derive(Default)]
pub struct SourceChanges {
    pub connection: Option<Option<ConnectionId>>,
    pub repository: Option<String>,
    pub reference: Option<String>,
    pub submodules: Option<bool>,
}

impl SourceChanges {
    /// The connection and the identifier, if they name a repository other than that of `now`.
    pub(super) fn other_repository<'a>(
        &'a self,
        now: Option<&'a Workspace>,
    ) -> Option<(Option<ConnectionId>, &'a str)> {
        let before =
            now.and_then(|now| Some((now.source.as_ref()?.connection, now.repository.as_ref()?.identifier.as_str())));
        let identifier = self.repository.as_deref().or(before.map(|it| it.1))?.trim();
        Some((self.connection.unwrap_or(before.and_then(|it| it.0)), identifier)).filter(|&after| Some(after) != before)
    }
}

pub(super) async fn locate(
    app: &Tenancy,
    actor: &Actor,
    organization: OrganizationId,
    wanted: Option<(Option<ConnectionId>, &str)>,
) -> Result<Option<ResolvedRepository>> {
    let Some((connection, identifier)) = wanted else { return Ok(None) };
    repositories::locate(app, actor, organization, connection, identifier).await.map(Some)
}

/// Stores the repository and the branch. `located` is the repository that `source` names, if it is a new one. Returns
/// the triggers to store, which have no tag pattern if there is no repository.
pub(super) async fn save(
    app: &Tenancy,
    tx: &mut Tx,
    now: &Workspace,
    (source, located): (Option<Option<SourceChanges>>, Option<ResolvedRepository>),
    triggers: Triggers,
) -> Result<Triggers> {
    let before = now.repository.as_ref().map(|it| (it.id, it.identifier.clone()));
    let repository = match located {
        Some(located) => Some((located.store(tx).await?, located.identifier)),
        None => before.clone().filter(|_| !matches!(source, Some(None))),
    };
    let (source, kept) = (source.flatten().unwrap_or_default(), now.source.as_ref().filter(|_| repository.is_some()));
    let reference = source.reference.as_deref().or(kept.map(|it| it.reference.as_str())).unwrap_or_default().trim();
    if reference.len() > 255 || reference.starts_with('-') || reference.contains(|c: char| c.is_control() || c == ' ') {
        let rule = "A branch, tag or commit has at most 255 bytes and no spaces, and does not start with -.";
        return Err(Error::invalid("vcs-repo/branch", rule));
    } else if repository.is_none() && (!reference.is_empty() || source.connection.flatten().is_some()) {
        return Err(Error::invalid(
            IDENTIFIER,
            "A branch or a connection needs a repository. Give its address or its name.",
        ));
    }
    let mut triggers = triggers.validate().map_err(invalid)?;
    if repository.is_none() {
        triggers.tags_regex.clear();
    }
    let (before, after) = (before.map(|it| it.0), repository.as_ref().map(|it| it.0));
    sqlx::query!(
        "UPDATE workspaces SET repository_id = $2, identifier = $3, reference = $4, submodules = $5 WHERE id = $1",
        now.id.uuid(),
        after.map(RepositoryId::uuid),
        repository.map(|it| it.1),
        reference,
        source.submodules.unwrap_or(kept.is_none_or(|it| it.submodules)),
    )
    .execute(&mut *tx)
    .await?;

    let follows_tags = !triggers.tags_regex.is_empty();
    let has_other_ref =
        kept.is_some_and(|it| it.reference != reference) || follows_tags == now.settings.triggers.tags_regex.is_empty();
    let has_moved = has_other_ref || before != after;
    if has_other_ref || before != after && (follows_tags || after.is_none()) {
        sqlx::query!("DELETE FROM handled_commits WHERE workspace_id = $1", now.id.uuid()).execute(&mut *tx).await?;
    } else if has_moved {
        sqlx::query!("UPDATE handled_commits SET is_from_elsewhere = true WHERE workspace_id = $1", now.id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    if before != after {
        sqlx::query!("UPDATE observations SET paths = '{}' WHERE workspace_id = $1", now.id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    if let Some(left) = before.filter(|_| before != after) {
        repository_tasks::schedule_sync(app, tx, left, true).await?;
    }
    if let Some(repository) =
        after.filter(|_| has_moved || triggers.queue_all_runs && !now.settings.triggers.queue_all_runs)
    {
        // The sync can wait for a workspace that is new to a public repository: no webhook can be installed there, and
        // the workspace's first run records its commit.
        let can_wait =
            before.is_none() && source.connection.flatten().is_none() && !follows_tags && !triggers.queue_all_runs;
        repository_tasks::schedule_sync(app, tx, repository, !can_wait).await?;
    }
    Ok(triggers)
}

/// Locks the workspace's row and returns the workspace, if its runs still come from `reference` of `repository`. It may
/// have been changed or deleted since the caller decided to start a run.
pub async fn lock_if_tracking(
    tx: &mut Tx,
    id: WorkspaceId,
    repository: RepositoryId,
    reference: &str,
) -> Result<Option<WorkspaceForUpdate>> {
    let follows = |it: &Workspace| {
        it.repository.iter().zip(&it.source).any(|(it, source)| it.id == repository && source.reference == reference)
    };
    match for_update(tx, id).await {
        Err(Error::NotFound(_)) => Ok(None),
        workspace => Ok(Some(workspace?).filter(|it| follows(it) && !it.is_local && it.module.is_none())),
    }
}
