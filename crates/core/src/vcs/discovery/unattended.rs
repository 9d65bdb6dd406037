//! Applying a repository's discovery rules to its new commits.

use std::collections::BTreeSet;

use furrow_model::discovery::{Proposal, is_code};
use furrow_model::ids::{RuleId, UserId};
use furrow_vcs::Mirror;
use sqlx::types::Json;

use super::{Defaults, Search, create, existing};
use crate::access::{Actor, Permitted};
use crate::organizations::{self, Organization};
use crate::vcs::repositories::{Problems, Remote};
use crate::{App, Error, Result};

/// A rule, with how far it has come.
#[derive(Clone)]
struct Progress {
    id: RuleId,
    created_by: Option<UserId>,
    search: Json<Search>,
    defaults: Json<Defaults>,
    commit_id: Option<String>,
    known_folders: Vec<String>,
    problems: Json<Problems>,
}

struct News {
    commit: String,
    default_branch: String,
    proposals: Vec<Proposal>,
}

/// `None` if the rule has seen the newest commit, or its branch is gone.
fn read_news(rule: &Progress, mirror: &Mirror) -> Result<Option<News>> {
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
    // Reading all of the code is worth it only then.
    let any = mirror.folders_with(&revision, is_code)?.iter().any(is_new);
    let proposals = if any { rule.search.read(mirror, &revision)?.proposals } else { Vec::new() };
    let proposals = proposals.into_iter().map(|(it, _)| it).filter(|it| is_new(&it.folder)).collect();
    Ok(Some(News { commit: revision.commit, default_branch: mirror.default_branch()?, proposals }))
}

/// The organization as the rule's maker sees it now, and the folders that have a workspace.
async fn prepare(
    app: &App,
    remote: &Remote,
    rule: &Progress,
    default_branch: &str,
) -> Result<(Permitted<Organization>, BTreeSet<String>)> {
    let maker = Actor::of_user(&mut *app.db.acquire().await?, rule.created_by.ok_or(Error::Unauthenticated)?).await?;
    let organization = organizations::find(app, &maker, &remote.repository.organization).await?;
    let located = rule.search.locate(app, &organization).await?;
    let existing = existing(app, &located, &rule.search.reference, default_branch).await?;
    Ok((organization, existing.into_keys().map(|(folder, _)| folder).collect()))
}

/// A refusal in the words that are noted on the rule. Any other error stays one.
fn problem(error: Error) -> Result<String> {
    match error {
        _ if error.status() >= 500 => Err(error),
        Error::Invalid { message, .. } => Ok(message),
        _ => Ok("The rule's maker may no longer create this workspace. Make the rule anew.".into()),
    }
}

/// Returns why those folders have no workspace that were refused one.
async fn create_all(app: &App, remote: &Remote, rule: &Progress, news: &News) -> Result<Problems> {
    let mut problems = Problems::new();
    if news.proposals.is_empty() {
        return Ok(problems);
    }
    let (organization, taken) = match prepare(app, remote, rule, &news.default_branch).await {
        Ok(prepared) => prepared,
        Err(error) => {
            let why = problem(error)?;
            return Ok(news.proposals.iter().map(|it| (it.folder.clone(), why.clone())).collect());
        }
    };
    for proposal in news.proposals.iter().filter(|it| !taken.contains(&it.folder)) {
        if let Err(error) = create(app, &organization, &rule.search, &rule.defaults, proposal).await {
            problems.insert(proposal.folder.clone(), problem(error)?);
        }
    }
    Ok(problems)
}

pub(in crate::vcs) async fn apply_rules(app: &App, remote: &Remote) -> Result<()> {
    let rules = sqlx::query_as!(
        Progress,
        "SELECT id, created_by, search, defaults, commit_id, known_folders, problems FROM discovery_rules WHERE repository_id = $1 ORDER BY created_at",
        remote.repository.id.uuid()
    );
    for rule in rules.fetch_all(&app.db).await? {
        let (mirror, copy) = (remote.route()?.mirror(app).await?, rule.clone());
        let Some(news) = tokio::task::spawn_blocking(move || read_news(&copy, &mirror)).await?? else { continue };
        let problems = create_all(app, remote, &rule, &news).await?;
        let settled = news.proposals.into_iter().map(|it| it.folder).filter(|folder| !problems.contains_key(folder));
        let known = BTreeSet::from_iter(settled.chain(rule.known_folders));
        sqlx::query!(
            "UPDATE discovery_rules SET commit_id = $2, known_folders = $3, problems = $4 WHERE id = $1",
            rule.id.uuid(),
            news.commit,
            &Vec::from_iter(known),
            Json(problems) as _,
        )
        .execute(&app.db)
        .await?;
    }
    Ok(())
}
