//! Proposing a workspace for each root module of a repository, and creating those that are accepted.

mod accepting;
mod defaults;
mod existing;
mod reading;
pub mod rules;
pub(crate) mod unattended;

pub use accepting::{Accepted, Chosen, accept};
pub use defaults::Defaults;
use furrow_git::{Mirror, Revision};
use furrow_model::code::discovery::{self, Proposal};
use furrow_model::ids::ConnectionId;
use furrow_model::workspace::triggers::globs;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories::{self, ResolvedRepository};
use serde::{Deserialize, Serialize};

use self::existing::{Candidate, with_workspaces};
use crate::survey;

/// Where to look, and how to name what is found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub connection: Option<ConnectionId>,
    pub identifier: String,
    pub reference: String,
    /// Globs of the folders to include. An empty list includes all folders.
    pub patterns: Vec<String>,
    pub exclusions: Vec<String>,
    pub name_pattern: String,
}

#[derive(Default)]
pub struct Found {
    /// Each proposal, and whether it already has a workspace.
    pub proposals: Vec<(Proposal, bool)>,
    /// The folders that have code but are not proposed, each with the reason.
    pub shared: Vec<(String, String)>,
    /// The parts of an `atlantis.yaml` or of Terragrunt's graph that were not carried over.
    pub losses: Vec<String>,
}

impl Search {
    /// Returns the test for whether a folder is wanted. Fails if a pattern or the name pattern is invalid.
    fn filter(&self) -> Result<impl Fn(&str) -> bool + Send + use<>> {
        let compile = |field, typed: &[String]| {
            let typed: Vec<_> = typed.iter().filter(|it| !it.trim().is_empty()).cloned().collect();
            globs(&typed, false).map_err(|why| Error::invalid(field, why))
        };
        let (wanted, unwanted) = (compile("patterns", &self.patterns)?, compile("exclusions", &self.exclusions)?);
        discovery::name_for(&self.name_pattern, "", "", "").map_err(|why| Error::invalid("name-pattern", why))?;
        Ok(move |folder: &str| (wanted.is_empty() || wanted.is_match(folder)) && !unwanted.is_match(folder))
    }

    async fn locate(&self, app: &Runs, organization: &Permitted<Organization>) -> Result<ResolvedRepository> {
        organization.require_somewhere(Action::CreateWorkspace)?;
        repositories::locate(app, organization.actor(), organization.id, self.connection, &self.identifier).await
    }
}

/// Returns what the search finds, and every proposal of the repository, even outside the search's patterns.
async fn find(app: &Runs, organization: &Permitted<Organization>, search: &Search) -> Result<(Found, Vec<Candidate>)> {
    let located = search.locate(app, organization).await?;
    let (is_wanted, name_pattern) = (search.filter()?, search.name_pattern.clone());
    organization
        .audit("repository.survey")
        .on(organization.id, located.route.address.as_str())
        .record_alone(app)
        .await?;
    let read = move |mirror: &Mirror, revision: Revision| {
        let mut found = reading::from_code(mirror, &revision, &name_pattern)?;
        reading::apply_atlantis_projects(&mut found, mirror, &revision)?;
        Ok((found, mirror.default_branch()?))
    };
    let (mut found, default) = survey::fetch_and_read(app, &located.route, &search.reference, read).await?;
    let proposals = found.proposals.drain(..).map(|(proposal, _)| proposal).collect();
    let all = with_workspaces(app, &located, &search.reference, &default, proposals).await?;
    let wanted = all.iter().filter(|it| is_wanted(&it.proposal.folder));
    found.proposals = wanted.map(|it| (it.proposal.clone(), it.workspace.is_some())).collect();
    found.shared.retain(|(folder, _)| is_wanted(folder));
    Ok((found, all))
}

pub async fn propose(app: &Runs, organization: &Permitted<Organization>, search: &Search) -> Result<Found> {
    Ok(find(app, organization, search).await?.0)
}
