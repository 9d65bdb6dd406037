//! Which repository a workspace follows, and what in it starts runs.

use furrow_model::hosts::Provider;
use furrow_model::ids::{ConnectionId, OrganizationId, RepositoryId, WorkspaceId};
use furrow_model::triggers::Triggers;

use super::{Workspace, for_update};
use crate::access::Actor;
use crate::vcs::outbox;
use crate::vcs::repositories::{self, IDENTIFIER, Located};
use crate::{App, Error, Result, Tx};

#[derive(Clone, Debug)]
pub struct Followed {
    pub id: RepositoryId,
    /// As it was given.
    pub identifier: String,
    /// As the host spells it.
    pub name: String,
    pub provider: Option<Provider>,
    /// The last poll could not fetch it.
    pub is_unreadable: bool,
    pub hook_url: Option<String>,
    /// The commit that the workspace has last dealt with has no code in its working directory.
    pub lacks_folder: bool,
    /// Whether the record of what its runs read is complete.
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

#[derive(Default)]
pub struct TriggerChanges {
    pub file_triggers_enabled: Option<bool>,
    pub trigger_patterns: Option<Vec<String>>,
    pub trigger_prefixes: Option<Vec<String>>,
    pub tags_regex: Option<String>,
    pub queue_all_runs: Option<bool>,
    pub speculative_enabled: Option<bool>,
    pub apply_before_merge: Option<bool>,
    pub observed_paths_enabled: Option<bool>,
    pub apply_after_merge: Option<bool>,
    pub auto_apply_run_trigger: Option<bool>,
}

impl TriggerChanges {
    pub(super) fn apply(self, now: Triggers) -> Result<Triggers> {
        let triggers = Triggers {
            file_triggers_enabled: self.file_triggers_enabled.unwrap_or(now.file_triggers_enabled),
            trigger_patterns: self.trigger_patterns.unwrap_or(now.trigger_patterns),
            trigger_prefixes: self.trigger_prefixes.unwrap_or(now.trigger_prefixes),
            tags_regex: self.tags_regex.unwrap_or(now.tags_regex),
            queue_all_runs: self.queue_all_runs.unwrap_or(now.queue_all_runs),
            speculative_enabled: self.speculative_enabled.unwrap_or(now.speculative_enabled),
            apply_before_merge: self.apply_before_merge.unwrap_or(now.apply_before_merge),
            observed_paths_enabled: self.observed_paths_enabled.unwrap_or(now.observed_paths_enabled),
            apply_after_merge: self.apply_after_merge.unwrap_or(now.apply_after_merge),
            auto_apply_run_trigger: self.auto_apply_run_trigger.unwrap_or(now.auto_apply_run_trigger),
        };
        triggers.checked().map_err(|(field, why)| Error::invalid(field, why))
    }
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
    app: &App,
    actor: &Actor,
    organization: OrganizationId,
    wanted: Option<(Option<ConnectionId>, &str)>,
) -> Result<Option<Located>> {
    let Some((connection, identifier)) = wanted else { return Ok(None) };
    repositories::locate(app, actor, organization, connection, identifier).await.map(Some)
}

/// `located` is the repository that `source` names, if it is a new one.
pub(super) async fn save(
    app: &App,
    tx: &mut Tx,
    now: &Workspace,
    (source, located): (Option<Option<SourceChanges>>, Option<Located>),
    triggers: TriggerChanges,
) -> Result<()> {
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
    let mut triggers = triggers.apply(now.triggers.clone())?;
    if repository.is_none() {
        triggers.tags_regex.clear();
    }
    let (before, after) = (before.map(|it| it.0), repository.as_ref().map(|it| it.0));
    sqlx::query!(
        "UPDATE workspaces SET repository_id = $2, identifier = $3, reference = $4, submodules = $5, triggers = $6 WHERE id = $1",
        now.id.uuid(),
        after.map(RepositoryId::uuid),
        repository.map(|it| it.1),
        reference,
        source.submodules.unwrap_or(kept.is_none_or(|it| it.submodules)),
        sqlx::types::Json(&triggers) as _,
    )
    .execute(&mut *tx)
    .await?;

    let follows_tags = !triggers.tags_regex.is_empty();
    let has_other_ref =
        kept.is_some_and(|it| it.reference != reference) || follows_tags == now.triggers.tags_regex.is_empty();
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
        outbox::attend(app, tx, left, true).await?;
    }
    if let Some(repository) = after.filter(|_| has_moved || triggers.queue_all_runs && !now.triggers.queue_all_runs) {
        // A new workspace on a public repository has no webhook to get, and its first run tells where it stands.
        let can_wait =
            before.is_none() && source.connection.flatten().is_none() && !follows_tags && !triggers.queue_all_runs;
        outbox::attend(app, tx, repository, !can_wait).await?;
    }
    Ok(())
}

/// The workspace under its row lock, unless it has been given other code or been deleted since it was judged.
pub(crate) async fn still_following(
    tx: &mut Tx,
    id: WorkspaceId,
    repository: RepositoryId,
    reference: &str,
) -> Result<Option<Workspace>> {
    let follows = |it: &Workspace| {
        it.repository.iter().zip(&it.source).any(|(it, source)| it.id == repository && source.reference == reference)
    };
    match for_update(tx, id).await {
        Err(Error::NotFound(_)) => Ok(None),
        workspace => Ok(Some(workspace?).filter(|it| follows(it) && !it.is_local && it.module.is_none())),
    }
}
