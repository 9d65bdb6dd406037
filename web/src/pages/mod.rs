mod access;
mod account;
mod audit;
mod executors;
mod identity;
mod live;
mod login;
mod members;
mod new_run;
mod organizations;
mod projects;
mod run;
mod settings;
mod sign_in;
mod state;
mod teams;
mod tokens;
mod users;
mod variable_form;
mod variable_sets;
mod variables;
mod welcome;
mod workspace;

use axum::Router;
use furrow_core::App;

pub fn routes() -> Router<App> {
    let workspace = [workspace::routes(), settings::routes(), variables::routes(), state::routes(), new_run::routes()];
    let workspace = workspace.into_iter().fold(Router::new(), Router::merge);
    Router::new()
        .merge(sign_in::routes())
        .merge(account::routes())
        .merge(organizations::routes())
        .merge(executors::routes())
        .merge(login::routes())
        .merge(projects::routes())
        .merge(welcome::routes())
        .merge(members::routes())
        .merge(teams::routes())
        .merge(access::routes())
        .merge(tokens::routes())
        .merge(audit::routes())
        .merge(users::routes())
        .merge(identity::routes())
        .merge(variable_sets::routes())
        .nest("/app/{organization}/workspaces/{workspace}", workspace)
        .nest("/app/{organization}/{workspace}/runs/{run}", run::routes().merge(live::routes()))
}
