//! Applying a repository's discovery rules to its new commits.

use std::collections::BTreeSet;

use furrow_git::Mirror;
use furrow_model::code::discovery::{Proposal, is_code};
use furrow_model::code::environments;
use furrow_model::code::terragrunt::STACK_FILE;
use furrow_model::ids::{RuleId, UserId};
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::Actor;
use furrow_tenancy::organizations;
use furrow_tenancy::sources::repositories::{ConnectedRepository, Problems};
use sqlx::types::Json;

use super::existing::with_workspaces;
use super::{Accepted, Defaults, Search, accepting, reading};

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

struct Reading {
    commit: String,
    default_branch: String,
    /// Every proposal of the repository. It is empty if the commit cannot have added one.
    proposals: Vec<Proposal>,
    /// The places of those that are new to the rule. See [`Proposal::place`].
    new: BTreeSet<String>,
}

/// Returns `None` if the rule has handled the newest commit, or if its branch is gone.
fn read_new_commit(rule: &RuleProgress, mirror: &Mirror) -> Result<Option<Reading>> {
    let is_wanted = rule.search.filter()?;
    let revision =
        mirror.resolve(&rule.search.reference, None).ok().filter(|it| Some(&it.commit) != rule.commit_id.as_ref());
    let Some(revision) = revision else { return Ok(None) };
    let changed = rule.commit_id.as_ref().map(|before| mirror.changed(before, &revision.commit)).transpose()?.flatten();
    let known = BTreeSet::from_iter(rule.known_folders.iter().map(String::as_str));
    let with_known_environment = BTreeSet::from_iter(known.iter().filter_map(|place| Some(place.rsplit_once('#')?.0)));
    let may_add_proposal = |path: &String| {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let is_new_folder = is_wanted(folder) && !known.contains(folder) && !with_known_environment.contains(folder);
        is_code(name) && is_new_folder || name == STACK_FILE || environments::is_candidate(name) && !is_code(name)
    };
    // Classifying folders reads all of the code, so it is skipped where the changed files show that nothing is new.
    let must_read =
        !rule.problems.is_empty() || changed.as_ref().is_none_or(|it| it.paths.iter().any(may_add_proposal));
    let found = if must_read {
        reading::from_code(mirror, &revision, &rule.search.name_pattern)?.proposals
    } else {
        Vec::new()
    };
    let proposals = Vec::from_iter(found.into_iter().map(|(proposal, _)| proposal));

    let changes_a_stack = changed.iter().flat_map(|it| &it.paths).any(|path| path.ends_with(STACK_FILE));
    // A folder that was known without environments gets none, because its workspace may be one of them.
    let is_new = |it: &&Proposal| {
        let is_touched =
            changed.as_ref().is_none_or(|all| all.within(&it.folder).is_some()) || it.is_terragrunt && changes_a_stack;
        let is_known = known.contains(it.folder.as_str()) || known.contains(it.place().as_str());
        is_wanted(&it.folder) && !is_known && (is_touched || rule.problems.contains_key(&it.place()))
    };
    let new = proposals.iter().filter(is_new).map(Proposal::place).collect();
    Ok(Some(Reading { commit: revision.commit, default_branch: mirror.default_branch()?, proposals, new }))
}

/// Turns a refusal into the message that is stored on the rule. A server error is passed on.
fn refusal_message(error: Error) -> Result<String> {
    match error {
        _ if error.status() >= 500 => Err(error),
        Error::Invalid { message, .. } => Ok(message),
        _ => Ok("The rule's maker may no longer create this workspace. Make the rule anew.".into()),
    }
}

/// Creates the new workspaces with the present rights of the rule's creator.
async fn create_as_creator(
    app: &Runs,
    remote: &ConnectedRepository,
    rule: &RuleProgress,
    found: &Reading,
) -> Result<Vec<Accepted>> {
    let creator = Actor::of_user(&mut *app.db.acquire().await?, rule.created_by.ok_or(Error::Unauthenticated)?).await?;
    let organization = organizations::find(app, &creator, &remote.repository.organization).await?;
    let located = rule.search.locate(app, &organization).await?;
    let all =
        with_workspaces(app, &located, &rule.search.reference, &found.default_branch, found.proposals.clone()).await?;
    let new = all.iter().filter(|it| it.workspace.is_none() && found.new.contains(&it.proposal.place()));
    let ids = new.map(|it| it.proposal.id.clone()).collect();
    accepting::create_all(app, &organization, &rule.search, &rule.defaults, all, &ids).await
}

/// Creates the new workspaces. Returns, by place, why one was refused or what it lacks.
async fn create_all(
    app: &Runs,
    remote: &ConnectedRepository,
    rule: &RuleProgress,
    found: &Reading,
) -> Result<Problems> {
    if found.new.is_empty() {
        return Ok(Problems::new());
    }
    match create_as_creator(app, remote, rule, found).await {
        Ok(accepted) => Ok(accepted.into_iter().filter_map(|it| Some((it.proposal.place(), it.problem?))).collect()),
        Err(error) => {
            let why = refusal_message(error)?;
            Ok(found.new.iter().map(|place| (place.clone(), why.clone())).collect())
        }
    }
}

pub(crate) async fn apply_rules(app: &Runs, remote: &ConnectedRepository) -> Result<()> {
    let rules = sqlx::query_as!(
        RuleProgress,
        "SELECT id, created_by, search, defaults, commit_id, known_folders, problems FROM discovery_rules WHERE repository_id = $1 ORDER BY created_at",
        remote.repository.id.uuid()
    );
    for rule in rules.fetch_all(&app.db).await? {
        let (mirror, copy) = (remote.route()?.mirror(app).await?, rule.clone());
        let Some(found) = tokio::task::spawn_blocking(move || read_new_commit(&copy, &mirror)).await?? else {
            continue;
        };
        let problems = create_all(app, remote, &rule, &found).await?;
        let settled = found.new.into_iter().filter(|place| !problems.contains_key(place));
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
