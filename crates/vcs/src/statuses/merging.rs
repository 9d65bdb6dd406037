//! Whether a pull request has applied all that it can before its merge, and merging it once it has.

use furrow_git::hosts::{self, Api, PullState, State};
use furrow_model::ids::{PullRequestId, RepositoryId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::tasks::RepositoryTask;
use furrow_model::vcs::Subject;
use furrow_platform::Result;
use furrow_platform::audit::AuditEntry;
use furrow_platform::scope::Scope;
use furrow_runs::Runs;
use furrow_runs::runs::Run;
use furrow_tenancy::sources::repositories::{ConnectedRepository, Repository};
use furrow_tenancy::sources::repository_tasks;

use super::Verdict;
use crate::change_sets::{self, unplanned};
use crate::pulls::plans::{BEHIND, DOWNSTREAM};
use crate::pulls::{PullRequest, apply_name, locks, requirements};

const MAX_NAMED: usize = 3;

/// How one affected workspace stands, in the order in which the status names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Failed,
    NotApplied,
    /// It cannot apply before the merge, and so does not hold the merge up.
    AfterMerge,
    Applied,
    Unchanged,
}

/// `is_locked` says that nothing else can have applied in the workspace since the pull request did.
fn standing(run: &Run, is_locked: bool) -> Standing {
    let is_whole = !run.spec.options.is_partial() && !run.has_cause(BEHIND);
    match run.status {
        RunStatus::PlannedAndFinished
            if is_whole && !run.has_changes && !run.has_cause(DOWNSTREAM) && !run.lacks_variables =>
        {
            Standing::Unchanged
        }
        RunStatus::Applied if is_whole && is_locked => Standing::Applied,
        _ if !run.may_precede_merge || run.lacks_variables || run.has_cause(DOWNSTREAM) => Standing::AfterMerge,
        RunStatus::Errored | RunStatus::PolicySoftFailed => Standing::Failed,
        _ => Standing::NotApplied,
    }
}

fn sum_up(all: &[(Standing, &str)]) -> (State, String) {
    let named = |wanted: Standing, words: &str| {
        let names = Vec::from_iter(all.iter().filter(|it| it.0 == wanted).map(|it| it.1));
        let more =
            if names.len() > MAX_NAMED { format!(" and {} more", names.len() - MAX_NAMED) } else { String::new() };
        (!names.is_empty()).then(|| format!("{words}: {}{more}", names[..names.len().min(MAX_NAMED)].join(", ")))
    };
    let [failed, open, later, applied] = [
        named(Standing::Failed, "Failed"),
        named(Standing::NotApplied, "Not applied yet"),
        named(Standing::AfterMerge, "Only after the merge"),
        named(Standing::Applied, "Applied"),
    ];
    let state = match (&failed, &open) {
        (Some(_), _) => State::Failure,
        (None, Some(_)) => State::Pending,
        (None, None) => State::Success,
    };
    let phrases = Vec::from_iter([failed, open, later, applied].into_iter().flatten());
    (state, if phrases.is_empty() { "Nothing to apply".into() } else { phrases.join(". ") })
}

/// Whether the repository's pull requests get a status for their applies, which they do once any of its workspaces
/// applies before the merge.
pub(crate) async fn is_checked(app: &Runs, repository: RepositoryId) -> Result<bool> {
    let any = sqlx::query!(
        r#"SELECT id FROM workspaces WHERE repository_id = $1 AND deleted_at IS NULL AND triggers @> '{"apply-before-merge": true}'
           AND id NOT IN (SELECT workspace_id FROM shadows) LIMIT 1"#,
        repository.uuid()
    );
    Ok(any.fetch_optional(&app.db).await?.is_some())
}

/// Returns the status of the head's applies, and whether the pull request holds a lock because it has applied.
pub(crate) async fn verdict(app: &Runs, repository: &Repository, pull: &PullRequest) -> Result<(Verdict, bool)> {
    let set = change_sets::of_commit(app, repository.id, &pull.head, Some(pull.id)).await?;
    let (runs, unplanned) =
        (change_sets::all_runs(app, set.as_ref()).await?, unplanned::load(app, set.as_ref()).await?);
    let locked = locks::workspaces_of(app, pull.id).await?;
    let of_runs = runs
        .iter()
        .map(|run| (standing(run, pull.is_merged || locked.contains(&run.workspace_id)), run.workspace.as_str()));
    let all = Vec::from_iter(of_runs.chain(unplanned.iter().map(|it| (Standing::AfterMerge, it.workspace.as_str()))));
    let (state, description) = match sum_up(&all) {
        _ if pull.needs_approval() => (State::Pending, "Waiting for a member's approval".into()),
        (State::Success, _) if !pull.is_settled && pull.is_open => (State::Pending, super::UNSETTLED.into()),
        summary => summary,
    };
    let awaits_apply = runs.iter().any(|run| run.status == RunStatus::PlannedAndSaved);
    Ok((Verdict { state, awaits_apply, description, url: pull.page(app, repository) }, !locked.is_empty()))
}

/// Asks the host to merge. Returns why it has not, if it has not.
async fn try_merge(
    app: &Runs,
    remote: &ConnectedRepository,
    api: &dyn Api,
    pull: &PullRequest,
) -> Result<Option<String>> {
    let repository = &remote.repository;
    let on_host = api.pull(&repository.name, pull.number).await?;
    if on_host.state == PullState::Open && on_host.has_head(&pull.head) && on_host.base_branch == pull.base_branch {
        // The lock may be from an earlier commit, and a merge can apply the newest in workspaces that have not seen it.
        if let Some(why) = requirements::why_unfit_for_merge(app, api, repository, &on_host).await? {
            return Ok(Some(format!("It is not merged yet. {why}")));
        }
        // The connection may be one that can bypass the branch's rules, so they are checked first.
        if let Some(obstacle) = api.merge_obstacle(&repository.name, &on_host, &apply_name(repository)).await? {
            return Ok(Some(format!("It is merged once the host allows that. For now, {obstacle}.")));
        }
        match (api.merge(&repository.name, &on_host).await, &remote.connection) {
            (Err(error @ (hosts::Error::Refused(_) | hosts::Error::NotFound)), Some(connection)) => {
                let needed = connection.site.provider.host().permissions.merge;
                return Ok(Some(format!("It could not be merged. {error} Merging needs {needed}.")));
            }
            (merged, _) => merged?,
        }
        let entry = AuditEntry::by_server("pull-request.merge").within(Scope::organization(repository.organization_id));
        entry.on(pull.id, &pull.url).with(serde_json::json!({"commit": pull.head})).record_alone(app).await?;
    }
    let refresh = RepositoryTask::Refresh { subject: Subject::Pull(pull.number) };
    repository_tasks::queue(&mut *app.db.acquire().await?, repository.id, refresh).await.map(|()| None)
}

/// Reads what the host says of the pull request, lets its confirmed plans go on, and merges it if it is due.
pub(crate) async fn check(app: &Runs, remote: &ConnectedRepository, id: PullRequestId, is_poll: bool) -> Result<()> {
    match requirements::check(app, remote, id, is_poll).await? {
        Some((api, pull)) => merge_if_due(app, remote, &*api, &pull).await,
        None => Ok(()),
    }
}

/// Merges the pull request if its repository asks for that, it has applied somewhere, and both of its statuses pass.
async fn merge_if_due(app: &Runs, remote: &ConnectedRepository, api: &dyn Api, pull: &PullRequest) -> Result<()> {
    let (repository, mut note) = (&remote.repository, None);
    if repository.auto_merge && pull.is_open {
        let (applies, has_applied) = verdict(app, repository, pull).await?;
        let plans = super::of_plans(app, repository, pull, &pull.head).await?;
        if has_applied && applies.state == State::Success && plans.is_some_and(|it| it.state == State::Success) {
            note = try_merge(app, remote, api, pull).await?;
        }
    }
    if note != pull.merge_note {
        let mut tx = app.db.begin().await?;
        sqlx::query!("UPDATE pull_requests SET merge_note = $2 WHERE id = $1", pull.id.uuid(), note)
            .execute(&mut *tx)
            .await?;
        repository_tasks::queue(&mut tx, repository.id, RepositoryTask::SendComment { pull: pull.id }).await?;
        tx.commit().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    #[test]
    fn the_status_passes_only_when_all_that_can_apply_has_and_names_the_rest() {
        assert_eq!(sum_up(&[(Unchanged, "a")]), (State::Success, "Nothing to apply".into()));
        assert_eq!(
            sum_up(&[(Applied, "a"), (AfterMerge, "b")]),
            (State::Success, "Only after the merge: b. Applied: a".into())
        );
        assert_eq!(
            sum_up(&[(Applied, "a"), (NotApplied, "b")]),
            (State::Pending, "Not applied yet: b. Applied: a".into())
        );
        assert_eq!(sum_up(&[(NotApplied, "a"), (Failed, "b")]).0, State::Failure);
        assert_eq!(sum_up(&[(NotApplied, "a"); 5]).1, "Not applied yet: a, a, a and 2 more");
    }
}
