//! The commit behind a run's configuration version, which HCP Terraform calls its ingress attributes.

use axum::extract::State;
use furrow_model::ids::{ConfigurationId, IngressId};
use furrow_model::protocol::Code;
use furrow_platform::Error;
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use furrow_tenancy::access::Actor;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Params};
use crate::jsonapi::{One, Resource};

const NOUN: &str = "ingress";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_ingress_attributes)).routes(routes!(read_ingress_of_configuration))
}

/// Returns `None` until the run is known to use a commit.
pub fn id_of(run: &Run) -> Option<IngressId> {
    run.commit().map(|_| run.id.uuid().into())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct IngressAttributes {
    /// As the workspace names it. Empty means the default branch.
    branch: String,
    clone_url: String,
    commit_sha: Option<String>,
    /// Its first line.
    commit_message: Option<String>,
    /// The commit's author.
    sender_username: Option<String>,
    is_pull_request: bool,
    pull_request_number: Option<i64>,
}

async fn read(app: &App, actor: &Actor, run: furrow_model::ids::RunId) -> Result<One<IngressAttributes>> {
    let run = runs::find(app, actor, run).await.map_err(Error::as_missing(NOUN))?;
    let (Code::Repository(source), Some(id)) = (&run.spec.code, id_of(&run)) else {
        return Err(Error::NotFound(NOUN).into());
    };
    let commit = run.binding.as_ref().and_then(|binding| binding.commit.as_ref());
    let attributes = IngressAttributes {
        branch: source.reference.clone(),
        clone_url: source.repository.clone(),
        commit_sha: run.commit().map(str::to_owned),
        commit_message: commit.map(|it| it.summary.clone()),
        sender_username: commit.map(|it| it.author.clone()),
        is_pull_request: run.pull_request.is_some(),
        pull_request_number: run.pull_request.map(|(_, number)| number),
    };
    Ok(Resource::new("ingress-attributes", id, attributes).into())
}

/// Show the commit of a run
#[utoipa::path(get, path = "/ingress-attributes/{ingress_id}", responses((status = 200, body = One<IngressAttributes>)))]
async fn read_ingress_attributes(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
) -> Result<One<IngressAttributes>> {
    read(&app, &actor, params.id::<IngressId>(NOUN)?.uuid().into()).await
}

/// The same, by the run's configuration version
#[utoipa::path(get, path = "/configuration-versions/{configuration_version_id}/ingress-attributes", responses((status = 200, body = One<IngressAttributes>)))]
async fn read_ingress_of_configuration(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
) -> Result<One<IngressAttributes>> {
    read(&app, &actor, params.id::<ConfigurationId>("configuration version")?.uuid().into()).await
}
