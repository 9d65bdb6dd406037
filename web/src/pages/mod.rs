mod access;
mod account;
mod audit;
mod bulk_actions;
mod ci_rules;
mod components;
mod contents;
mod execution;
mod executors;
mod explorer;
mod first_runs;
mod freezes;
mod graph;
mod health;
mod home;
mod identity;
mod imports;
mod inventory;
mod login;
mod map;
mod members;
mod missing_variables;
mod new_run;
mod new_workspace;
mod notifications;
mod organizations;
mod past_runs;
mod policies;
mod policy_sets;
mod projects;
mod registry;
mod rehearsals;
mod requirements;
mod restore;
mod run;
mod run_lists;
mod run_tasks;
mod schedules;
mod scim;
mod search;
mod settings;
mod sign_in;
mod state;
mod state_operations;
mod teams;
mod tokens;
mod triggers;
mod two_factor;
mod users;
mod variable_form;
mod variable_sets;
mod variables;
mod vcs;
mod welcome;
mod workflows;
mod workspace;
mod workspace_form;
mod workspaces;

use axum::Router;
use furrow_server::App;

pub fn routes() -> Router<App> {
    let workspace = [
        workspace::routes(),
        settings::routes(),
        variables::routes(),
        missing_variables::routes(),
        state::routes(),
        state_operations::routes(),
        contents::routes(),
        graph::routes(),
        new_run::routes(),
        triggers::routes(),
        schedules::routes(),
        run_tasks::attachments::routes(),
    ];
    Router::new()
        .merge(home::routes())
        .merge(sign_in::routes())
        .merge(account::routes())
        .merge(organizations::routes())
        .merge(new_workspace::routes())
        .merge(workspaces::routes())
        .merge(bulk_actions::routes())
        .merge(run_lists::routes())
        .merge(search::routes())
        .merge(components::routes())
        .merge(first_runs::routes())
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
        .merge(restore::routes())
        .merge(identity::routes())
        .merge(variable_sets::routes())
        .merge(vcs::routes())
        .merge(notifications::routes())
        .merge(health::routes())
        .merge(workflows::routes())
        .merge(policies::routes())
        .merge(policy_sets::routes())
        .merge(run_tasks::routes())
        .merge(registry::routes())
        .merge(inventory::routes())
        .merge(ci_rules::routes())
        .merge(explorer::routes())
        .merge(map::routes())
        .merge(freezes::routes())
        .merge(imports::routes())
        .merge(rehearsals::routes())
        .merge(requirements::routes())
        .merge(scim::routes())
        .merge(two_factor::routes())
        .nest("/app/{organization}/workspaces/{workspace}", workspace.into_iter().fold(Router::new(), Router::merge))
        .nest("/app/{organization}/{workspace}/runs/{run}", run::routes())
}
