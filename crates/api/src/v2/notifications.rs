use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_automation::notifications::{self, Changes, Notification, Subscriber};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::Project;
use furrow_tenancy::organizations::teams::Team;
use furrow_tenancy::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created, parse_enum, parse_enums};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_notifications, create_notification))
        .routes(routes!(list_project_notifications, create_project_notification))
        .routes(routes!(list_team_notifications, create_team_notification))
        .routes(routes!(list_organization_notifications, create_organization_notification))
        .routes(routes!(read_notification, update_notification, delete_notification))
        .routes(routes!(verify_notification))
}

impl InPath for Notification {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(notifications::find(app, actor, params.id("notification configuration")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct NotificationConfiguration {
    name: String,
    destination_type: &'static str,
    enabled: bool,
    triggers: Vec<&'static str>,
    url: String,
    /// The token itself is never shown.
    signed: bool,
    email_addresses: Vec<String>,
    /// The last 50, newest first.
    delivery_responses: Vec<DeliveryResponse>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// It has no `headers`, with which go-tfe drops the whole of it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DeliveryResponse {
    id: String,
    trigger: &'static str,
    url: String,
    /// `true` or `false`, as text.
    successful: String,
    /// Of HTTP or SMTP. Empty without an answer.
    code: String,
    /// Why it failed.
    body: String,
    attempts: i32,
    sent_at: DateTime<Utc>,
    retry_at: Option<DateTime<Utc>>,
}

async fn resource(app: &App, it: &Permitted<Notification>) -> Result<Resource<NotificationConfiguration>> {
    let responses = notifications::history(app, it).await?.into_iter().filter_map(|delivery| {
        Some(DeliveryResponse {
            id: delivery.id.into(),
            trigger: delivery.notice.trigger.as_str(),
            url: it.url().to_owned(),
            successful: delivery.is_delivered.to_string(),
            code: delivery.code.map(|code| code.to_string()).unwrap_or_default(),
            body: delivery.answer,
            attempts: delivery.attempts,
            sent_at: delivery.sent_at?,
            retry_at: delivery.due_at,
        })
    });
    let attributes = NotificationConfiguration {
        name: it.name.clone(),
        destination_type: it.destination.as_str(),
        enabled: it.enabled,
        triggers: it.triggers.iter().map(|trigger| trigger.as_str()).collect(),
        url: it.url().to_owned(),
        signed: it.has_token(),
        email_addresses: it.email_addresses.clone(),
        delivery_responses: responses.collect(),
        created_at: it.created_at,
        updated_at: it.updated_at,
    };
    let resource = Resource::new("notification-configurations", it.id, attributes);
    let (kind, id) = match it.subscriber {
        Subscriber::Workspace(id) => ("workspaces", id.to_string()),
        Subscriber::Project(id) => ("projects", id.to_string()),
        Subscriber::Team(id) => ("teams", id.to_string()),
        Subscriber::Organization(_) => ("organizations", it.organization.clone()),
    };
    Ok(resource.related("subscribable", kind, Some(id)).related_many("users", "users", &it.users))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct NotificationInput {
    name: Option<String>,
    /// `generic`, `slack`, `microsoft-teams` or `email`.
    destination_type: Option<String>,
    /// False by default.
    enabled: Option<bool>,
    triggers: Option<Vec<String>>,
    url: Option<String>,
    /// Signs a generic webhook's body.
    token: Option<String>,
    email_addresses: Option<Vec<String>>,
}

impl RequestAttributes for NotificationInput {}

fn changes(input: Input<NotificationInput>) -> Result<Changes> {
    let users = input.related_ids("users")?;
    let NotificationInput { name, destination_type, enabled, triggers, url, token, email_addresses } =
        input.data.attributes;
    let triggers = parse_enums("triggers", triggers)?;
    Ok(Changes {
        name,
        destination: parse_enum("destination-type", destination_type)?,
        enabled,
        triggers,
        url,
        token,
        email_addresses,
        users,
    })
}

type Document = One<NotificationConfiguration>;

async fn list(app: &App, subscriber: Permitted<Subscriber>, paging: Paging) -> Result<Many<NotificationConfiguration>> {
    let mut all = Vec::new();
    for notification in notifications::list(app, &subscriber).await? {
        all.push(resource(app, &notification).await?);
    }
    Ok(Many::of(paging.page().cut(all), |resource| resource))
}

async fn create(app: &App, subscriber: Permitted<Subscriber>, input: Input<NotificationInput>) -> Result<Response> {
    Ok(created(resource(app, &notifications::create(app, &subscriber, changes(input)?).await?).await?))
}

/// List a workspace's notifications
#[utoipa::path(get, path = "/workspaces/{workspace_id}/notification-configurations", params(Paging), responses((status = 200, body = Many<NotificationConfiguration>)))]
async fn list_notifications(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<NotificationConfiguration>> {
    list(&app, Subscriber::of_workspace(&it)?, paging).await
}

/// Create a notification. An email also goes to the relationship `users`
#[utoipa::path(post, path = "/workspaces/{workspace_id}/notification-configurations", request_body = Input<NotificationInput>,
    responses((status = 201, body = One<NotificationConfiguration>)))]
async fn create_notification(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    input: Input<NotificationInput>,
) -> Result<Response> {
    create(&app, Subscriber::of_workspace(&it)?, input).await
}

/// List a project's notifications
#[utoipa::path(get, path = "/projects/{project_id}/notification-configurations", params(Paging), responses((status = 200, body = Many<NotificationConfiguration>)))]
async fn list_project_notifications(
    app: State<App>,
    Visible(it): Visible<Project>,
    Query(paging): Query<Paging>,
) -> Result<Many<NotificationConfiguration>> {
    list(&app, Subscriber::of_project(&it)?, paging).await
}

/// Create a notification for a project
#[utoipa::path(post, path = "/projects/{project_id}/notification-configurations", request_body = Input<NotificationInput>,
    responses((status = 201, body = One<NotificationConfiguration>)))]
async fn create_project_notification(
    app: State<App>,
    Visible(it): Visible<Project>,
    input: Input<NotificationInput>,
) -> Result<Response> {
    create(&app, Subscriber::of_project(&it)?, input).await
}

/// List a team's notifications
#[utoipa::path(get, path = "/teams/{team_id}/notification-configurations", params(Paging), responses((status = 200, body = Many<NotificationConfiguration>)))]
async fn list_team_notifications(
    app: State<App>,
    Visible(it): Visible<Team>,
    Query(paging): Query<Paging>,
) -> Result<Many<NotificationConfiguration>> {
    list(&app, Subscriber::of_team(&app, &it).await?, paging).await
}

/// Create a notification for a team
#[utoipa::path(post, path = "/teams/{team_id}/notification-configurations", request_body = Input<NotificationInput>,
    responses((status = 201, body = One<NotificationConfiguration>)))]
async fn create_team_notification(
    app: State<App>,
    Visible(it): Visible<Team>,
    input: Input<NotificationInput>,
) -> Result<Response> {
    create(&app, Subscriber::of_team(&app, &it).await?, input).await
}

/// List an organization's notifications
#[utoipa::path(get, path = "/organizations/{organization}/notification-configurations", params(Paging), responses((status = 200, body = Many<NotificationConfiguration>)))]
async fn list_organization_notifications(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<NotificationConfiguration>> {
    list(&app, Subscriber::of_organization(&it)?, paging).await
}

/// Create a notification for an organization
#[utoipa::path(post, path = "/organizations/{organization}/notification-configurations", request_body = Input<NotificationInput>,
    responses((status = 201, body = One<NotificationConfiguration>)))]
async fn create_organization_notification(
    app: State<App>,
    Visible(it): Visible<Organization>,
    input: Input<NotificationInput>,
) -> Result<Response> {
    create(&app, Subscriber::of_organization(&it)?, input).await
}

/// Show a notification with its deliveries
#[utoipa::path(get, path = "/notification-configurations/{notification_configuration_id}", responses((status = 200, body = One<NotificationConfiguration>)))]
async fn read_notification(app: State<App>, Visible(it): Visible<Notification>) -> Result<Document> {
    Ok(resource(&app, &it).await?.into())
}

/// Change a notification
#[utoipa::path(patch, path = "/notification-configurations/{notification_configuration_id}", request_body = Input<NotificationInput>,
    responses((status = 200, body = One<NotificationConfiguration>)))]
async fn update_notification(
    app: State<App>,
    Visible(it): Visible<Notification>,
    input: Input<NotificationInput>,
) -> Result<Document> {
    Ok(resource(&app, &notifications::update(&app, &it, changes(input)?).await?).await?.into())
}

/// Delete a notification
#[utoipa::path(delete, path = "/notification-configurations/{notification_configuration_id}", responses((status = 204)))]
async fn delete_notification(app: State<App>, Visible(it): Visible<Notification>) -> Result<StatusCode> {
    notifications::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a test now. If it is not delivered, the answer is 422 with the cause
#[utoipa::path(post, path = "/notification-configurations/{notification_configuration_id}/actions/verify",
    responses((status = 200, body = One<NotificationConfiguration>)))]
async fn verify_notification(app: State<App>, Visible(it): Visible<Notification>) -> Result<Document> {
    notifications::verify(&app, &it).await?;
    Ok(resource(&app, &it).await?.into())
}
