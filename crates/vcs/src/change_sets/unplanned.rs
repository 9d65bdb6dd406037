//! The workspaces that a commit affects but that got no run for it. The commit's status must mention them.

use std::collections::{BTreeMap, HashMap};

use furrow_git::hosts::State;
use furrow_model::StateBackend;
use furrow_model::ids::{ChangeSetId, WorkspaceId};
use furrow_model::tasks::RepositoryTask;
use furrow_model::vcs::Subject;
use furrow_platform::{Result, Tx};
use furrow_runs::{Runs, state};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::sources::repository_tasks;
use furrow_tenancy::workspaces;

use super::ChangeSet;

/// How many workspaces a status names for one reason.
const MAX_NAMED: usize = 3;
/// How many states are read for one report. Further workspaces show only their number of resources.
const MAX_STATES: usize = 20;

furrow_model::text_enum! {
    pub enum Reason {
        FolderGone = "folder-gone",
        NeverRun = "never-run",
        /// The workspace's settings turn off plans for pull requests.
        PlansOff = "plans-off",
        /// The workspace's settings allow no run at all.
        Refused = "refused",
    }
}

impl Reason {
    /// Says why the workspace got no run, and what to do about it.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::FolderGone => {
                "Its folder has no code in this commit. It is flagged, and nothing is destroyed. \
                 Destroy its resources and delete it, or change its working directory."
            }
            Self::NeverRun => "It has had no run yet, so it ignores pushes and pull requests. Start its first run.",
            Self::PlansOff => {
                "It plans no pull requests. To check them, turn that on in its settings, with an execution mode other than local."
            }
            Self::Refused => "Its settings allow no run. Start one by hand to see why.",
        }
    }
}

pub struct Unplanned {
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub reason: Reason,
    /// How many resources a workspace without its folder leaves behind. `None` if Furrow cannot read its state.
    pub resources: Option<i64>,
    /// The addresses of those resources. Instance keys are left out, since a key can be a sensitive value.
    pub addresses: Vec<String>,
}

impl Unplanned {
    /// Removing a folder passes if its resources were destroyed first. A workspace whose admins have turned plans off
    /// is named in the status but does not fail it, because no pull request could then ever pass.
    pub fn state(&self) -> State {
        match self.reason {
            Reason::FolderGone if self.resources == Some(0) => State::Success,
            Reason::PlansOff => State::Success,
            Reason::FolderGone | Reason::NeverRun | Reason::Refused => State::Failure,
        }
    }

    /// Describes the resources that remain in a workspace whose folder is gone.
    pub fn left_behind(&self) -> String {
        match self.resources {
            None => "any resources in its state".into(),
            Some(0) => "no resources".into(),
            Some(1) => "1 resource".into(),
            Some(count) => format!("{count} resources"),
        }
    }
}

/// Returns a phrase for each reason, and one for each folder that is gone. A folder's phrase lists up to
/// `most_addresses` of its resources.
pub(crate) fn phrases(all: &[Unplanned], most_addresses: usize) -> Vec<String> {
    let mut gone = Vec::from_iter(all.iter().filter(|it| it.reason == Reason::FolderGone));
    gone.sort_by_key(|it| it.resources == Some(0));
    let mut phrases = Vec::from_iter(gone.iter().take(MAX_NAMED).map(|it| {
        let listed = it.addresses[..it.addresses.len().min(most_addresses)].join(", ");
        let colon = if listed.is_empty() { "" } else { ": " };
        format!("The folder of {} is gone, which leaves {} behind{colon}{listed}", it.workspace, it.left_behind())
    }));
    phrases.extend((gone.len() > MAX_NAMED).then(|| format!("{} more folders are gone", gone.len() - MAX_NAMED)));
    for (reason, words) in [
        (Reason::NeverRun, "Never run, so not planned"),
        (Reason::Refused, "No run could be started"),
        (Reason::PlansOff, "Pull requests are not planned"),
    ] {
        let names = Vec::from_iter(all.iter().filter(|it| it.reason == reason).map(|it| it.workspace.as_str()));
        let more =
            if names.len() > MAX_NAMED { format!(" and {} more", names.len() - MAX_NAMED) } else { String::new() };
        phrases.extend(
            (!names.is_empty()).then(|| format!("{words}: {}{more}", names[..names.len().min(MAX_NAMED)].join(", "))),
        );
    }
    phrases
}

fn without_keys(address: &str) -> String {
    let (mut plain, mut in_key, mut in_string, mut chars) = (String::new(), false, false, address.chars());
    while let Some(char) = chars.next() {
        match char {
            '\\' if in_string => _ = chars.next(),
            '"' if in_key => in_string = !in_string,
            '[' | ']' if !in_string => in_key = char == '[',
            _ if in_key => {}
            _ => plain.push(char),
        }
    }
    plain
}

/// Records that the workspace got no run in the set. Returns whether the entry is new or its reason has changed.
pub async fn add(tx: &mut Tx, set: ChangeSetId, workspace: WorkspaceId, reason: Reason) -> Result<bool> {
    let added = sqlx::query!(
        "INSERT INTO unplanned_workspaces AS u (change_set_id, workspace_id, reason) SELECT $1, id, $3 FROM workspaces WHERE id = $2
         ON CONFLICT (change_set_id, workspace_id) DO UPDATE SET reason = $3 WHERE u.reason <> $3",
        set.uuid(),
        workspace.uuid(),
        reason.as_str(),
    );
    Ok(added.execute(tx).await?.rows_affected() > 0)
}

/// Returns the set's unplanned workspaces, sorted by name. A workspace that has since got a run in the set is left out.
pub async fn load(app: &Runs, set: Option<&ChangeSet>) -> Result<Vec<Unplanned>> {
    let rows = sqlx::query!(
        r#"SELECT w.id, w.name, u.reason AS "reason: Reason", w.state_backend,
                  CASE WHEN w.state_version_id IS NULL THEN 0 ELSE s.resources END AS resources
           FROM unplanned_workspaces u JOIN workspaces w ON w.id = u.workspace_id LEFT JOIN state_versions s ON s.id = w.state_version_id
           WHERE u.change_set_id = $1 AND w.deleted_at IS NULL
             AND NOT EXISTS (SELECT FROM runs WHERE change_set_id = $1 AND workspace_id = w.id) ORDER BY lower(w.name)"#,
        set.map(|set| set.id.uuid())
    );
    let mut all = Vec::from_iter(rows.fetch_all(&app.db).await?.into_iter().map(|row| Unplanned {
        workspace_id: row.id,
        workspace: row.name,
        reason: row.reason,
        resources: row.resources.filter(|_| row.state_backend != Some(StateBackend::Own)),
        addresses: Vec::new(),
    }));
    for it in all.iter_mut().filter(|it| it.reason == Reason::FolderGone && it.resources > Some(0)).take(MAX_STATES) {
        let workspace = workspaces::get(&mut *app.db.acquire().await?, it.workspace_id).await?;
        let mut counts = BTreeMap::<_, usize>::new();
        for address in state::current_instances(app, &workspace).await?.unwrap_or_default().keys() {
            *counts.entry(without_keys(address)).or_default() += 1;
        }
        let counted = |(address, count)| if count == 1 { address } else { format!("{address} ({count})") };
        it.addresses = counts.into_iter().map(counted).collect();
    }
    Ok(all)
}

/// Lists the unplanned workspaces that the actor may see. Addresses are included only where the actor may read state.
pub async fn list(app: &Runs, set: &Permitted<ChangeSet>) -> Result<Vec<Unplanned>> {
    let mut all = load(app, Some(set)).await?;
    let seen = workspaces::find_all(app, set.actor(), &Vec::from_iter(all.iter().map(|it| it.workspace_id))).await?;
    let may_read: HashMap<_, _> = seen.iter().map(|it| (it.id, it.allows(Action::ReadState))).collect();
    all.retain(|it| may_read.contains_key(&it.workspace_id));
    all.iter_mut().filter(|it| !may_read[&it.workspace_id]).for_each(|it| it.addresses.clear());
    Ok(all)
}

/// Whether the status of the pushed `commit` says that the workspace has never run.
pub async fn awaits_first_run(tx: &mut Tx, workspace: WorkspaceId, commit: &str) -> Result<bool> {
    let found = sqlx::query!(
        "SELECT s.id FROM unplanned_workspaces u JOIN change_sets s ON s.id = u.change_set_id
         WHERE u.workspace_id = $1 AND u.reason = 'never-run' AND s.commit_id = $2 AND s.pull_request_id IS NULL",
        workspace.uuid(),
        commit
    );
    Ok(found.fetch_optional(tx).await?.is_some())
}

/// Queues a refresh of the open pull requests that the workspace ignored before its first run.
pub(crate) async fn plan_missed_pulls(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    let missed = sqlx::query!(
        "UPDATE pull_requests p SET is_settled = false FROM change_sets s JOIN unplanned_workspaces u ON u.change_set_id = s.id
         WHERE u.workspace_id = $1 AND u.reason = 'never-run' AND s.pull_request_id = p.id AND s.commit_id = p.head AND p.is_open
         RETURNING p.repository_id, p.number",
        workspace.uuid()
    );
    for pull in missed.fetch_all(&mut *tx).await? {
        repository_tasks::queue(
            tx,
            pull.repository_id,
            RepositoryTask::Refresh { subject: Subject::Pull(pull.number) },
        )
        .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_part_of_a_key_stays_in_an_address() {
        assert_eq!(super::without_keys(r#"module.a["x]\".hush["].b.c[0]"#), "module.a.b.c");
    }
}
