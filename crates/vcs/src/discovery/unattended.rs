//! Applying a repository's discovery rules to its new commits.

use std::collections::BTreeSet;

use furrow_git::Mirror;
use furrow_model::code::discovery::{Proposal, is_code};
use furrow_model::ids::{RuleId, UserId};
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::sources::repositories::{ConnectedRepository, Problems};
use sqlx::types::Json;

use super::{Defaults, Search, create, existing_workspaces};

/// A rule, with the commit and the folders that it has already handled.
#[derive(Clone)]
struct RuleProgress {
    id: RuleId,
    created_by: Option<UserId>,
    search: Json<Search>,
    defaults: Json<Defaults>,
    commit_id: Option<String>,
    known_folders: Vec<String>,
    problems: Json<Problems>,
}

struct NewFolders {
    commit: String,
    default_branch: String,
    proposals: Vec<Proposal>,
}

/// Proposes workspaces for the new folders. Returns `None` if the rule has handled the newest commit, or if its branch
/// is gone.
fn find_new_folders(rule: &RuleProgress, mirror: &Mirror) -> Result<Option<NewFolders>> {
    let is_wanted = rule.search.filter()?;
    let revision =
        mirror.resolve(&rule.search.reference, None).ok().filter(|it| Some(&it.commit) != rule.commit_id.as_ref());
    let Some(revision) = revision else { return Ok(None) };
    let changed = rule.commit_id.as_ref().map(|before| mirror.changed(before, &revision.commit)).transpose()?.flatten();
    let known = BTreeSet::from_iter(&rule.known_folders);
    let is_new = |folder: &String| {
        is_wanted(folder)
            && !known.contains(folder)
            && (rule.problems.contains_key(folder) || changed.as_ref().is_none_or(|it| it.within(folder).is_some()))
    };
    // Classifying folders reads all of the code, so it is skipped unless a folder is new.
    let any = mirror.folders_with(&revision, is_code)?.iter().any(is_new);
    let proposals = if any { rule.search.read(mirror, &revision)?.proposals } else { Vec::new() };
    let proposals = proposals.into_iter().map(|(it, _)| it).filter(|it| is_new(&it.folder)).collect();
    Ok(Some(NewFolders { commit: revision.commit, default_branch: mirror.default_branch()?, proposals }))
}

/// Returns the organization with the present rights of the rule's creator, and the folders that have a workspace.
async fn load_as_creator(
    app: &Runs,
    remote: &ConnectedRepository,
    rule: &RuleProgress,
    default_branch: &str,
) -> Result<(Permitted<Organization>, BTreeSet<String>)> {
    let creator = Actor::of_user(&mut *app.db.acquire().await?, rule.created_by.ok_or(Error::Unauthenticated)?).await?;
    let organization = organizations::find(app, &creator, &remote.repository.organization).await?;
    let located = rule.search.locate(app, &organization).await?;
    let existing = existing_workspaces(app, &located, &rule.search.reference, default_branch).await?;
    Ok((organization, existing.into_keys().map(|(folder, _)| folder).collect()))
}

/// Turns a refusal into the message that is stored on the rule. A server error is passed on.
fn refusal_message(error: Error) -> Result<String> {
    match error {
        _ if error.status() >= 500 => Err(error),
        Error::Invalid { message, .. } => Ok(message),
        _ => Ok("The rule's maker may no longer create this workspace. Make the rule anew.".into()),
    }
}

/// Creates the proposed workspaces. Returns the reason for each folder whose workspace was refused.
async fn create_all(
    app: &Runs,
    remote: &ConnectedRepository,
    rule: &RuleProgress,
    found: &NewFolders,
) -> Result<Problems> {
    let mut problems = Problems::new();
    if found.proposals.is_empty() {
        return Ok(problems);
    }
    let (organization, taken) = match load_as_creator(app, remote, rule, &found.default_branch).await {
        Ok(prepared) => prepared,
        Err(error) => {
            let why = refusal_message(error)?;
            return Ok(found.proposals.iter().map(|it| (it.folder.clone(), why.clone())).collect());
        }
    };
    for proposal in found.proposals.iter().filter(|it| !taken.contains(&it.folder)) {
        if let Err(error) = create(app, &organization, &rule.search, &rule.defaults, proposal).await {
            problems.insert(proposal.folder.clone(), refusal_message(error)?);
        }
    }
    Ok(problems)
}

pub(crate) async fn apply_rules(app: &Runs, remote: &ConnectedRepository) -> Result<()> {
    let rules = sqlx::query_as!(
        RuleProgress,
        "SELECT id, created_by, search, defaults, commit_id, known_folders, problems FROM discovery_rules WHERE repository_id = $1 ORDER BY created_at",
        remote.repository.id.uuid()
    );
    for rule in rules.fetch_all(&app.db).await? {
        let (mirror, copy) = (remote.route()?.mirror(app).await?, rule.clone());
        let Some(found) = tokio::task::spawn_blocking(move || find_new_folders(&copy, &mirror)).await?? else {
            continue;
        };
        let problems = create_all(app, remote, &rule, &found).await?;
        let settled = found.proposals.into_iter().map(|it| it.folder).filter(|folder| !problems.contains_key(folder));
        let known = BTreeSet::from_iter(settled.chain(rule.known_folders));
        sqlx::query!(
            "UPDATE discovery_rules SET commit_id = $2, known_folders = $3, problems = $4 WHERE id = $1",
            rule.id.uuid(),
            found.commit,
            &Vec::from_iter(known),
            Json(problems) as _,
        )
        .execute(&app.db)
        .await?;
    }
    Ok(())
}
