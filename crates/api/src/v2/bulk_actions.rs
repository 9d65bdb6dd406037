//! One operation on many workspaces.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use furrow_model::ids::BulkActionId;
use furrow_platform::{Error, Time};
use furrow_server::App;
use furrow_server::bulk_actions::{self, BulkAction, Item, Operation, Selection, Status};
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::{Organization, projects};
use furrow_tenancy::workspaces::{Condition, Filter, parse_tags};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Caller, Params, Visible};
use crate::jsonapi::{Input, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(create_bulk_action)).routes(routes!(read_bulk_action))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct BulkActionInput {
    /// `plan`, `lock`, `unlock`, `add-tags`, `remove-tags`, `move`, `update`, `delete`, `move-state-here` or `move-state-back`.
    operation: String,
    /// Give either this or `filter`.
    workspace_ids: Option<Vec<String>>,
    filter: Option<BulkFilter>,
    /// Say what would happen in each workspace, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// For `plan`, the runs' message. For `lock`, the reason.
    #[serde(default)]
    message: String,
    /// For `plan`.
    #[serde(default)]
    plan_only: bool,
    /// For `delete`: also delete workspaces that are locked or still have resources.
    #[serde(default)]
    force: bool,
    /// For `add-tags` and `remove-tags`, such as `app, env=prod`.
    #[serde(default)]
    tags: String,
    /// For `move`, a project's name or id.
    #[serde(default)]
    project: String,
    /// For `update`: `terraform-version`, or any of a workspace's attributes that is a switch, a number or a list.
    #[serde(default)]
    #[schema(value_type = Object)]
    settings: Map<String, Value>,
}

impl RequestAttributes for BulkActionInput {}

/// Selects the workspaces that match every field that is given. An empty object selects all.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BulkFilter {
    /// A part of the name.
    search: Option<String>,
    /// The whole name, in which `*` stands for any text.
    pattern: Option<String>,
    /// Such as `app, env=prod`.
    tags: Option<String>,
    /// A project's name.
    project: Option<String>,
    /// As `filter[status]` of the list of workspaces.
    status: Option<String>,
}

/// Returns a filter's text, or an empty one if it is absent. A blank text is refused, because it would select every
/// workspace, and usually comes from a script's variable that was not set.
fn filter_text<'a>(name: &str, given: &'a Option<String>) -> Result<&'a str, Error> {
    match given.as_deref() {
        Some(text) if text.replace(',', " ").trim().is_empty() => {
            Err(Error::invalid("filter", format!("The filter {name} is blank. Give a value, or leave it out.")))
        }
        text => Ok(text.unwrap_or_default()),
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct BulkActionAttributes {
    description: String,
    /// `running`, `finished`, or `preview` for a dry run.
    status: &'static str,
    #[schema(value_type = Option<String>, format = DateTime)]
    created_at: Option<Time>,
    counts: BulkCounts,
    results: Vec<BulkResult>,
}

#[derive(Serialize, ToSchema)]
struct BulkCounts {
    pending: usize,
    done: usize,
    skipped: usize,
    refused: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct BulkResult {
    workspace_id: String,
    workspace: String,
    /// `pending`, `done`, `skipped` or `refused`.
    status: &'static str,
    detail: String,
    run_id: Option<String>,
}

fn attributes(
    operation: &Operation,
    status: &'static str,
    created_at: Option<Time>,
    items: &[Item],
) -> BulkActionAttributes {
    let counts = bulk_actions::count_statuses(items);
    let [pending, done, skipped, refused] =
        [Status::Pending, Status::Done, Status::Skipped, Status::Refused].map(|it| counts[&it]);
    let results = items.iter().map(|it| BulkResult {
        workspace_id: it.workspace_id.into(),
        workspace: it.workspace.clone(),
        status: it.status.as_str(),
        detail: it.detail.clone(),
        run_id: it.run.map(String::from),
    });
    let counts = BulkCounts { pending, done, skipped, refused };
    BulkActionAttributes { description: operation.describe(), status, created_at, counts, results: results.collect() }
}

pub(super) fn resource(action: &BulkAction) -> Resource<BulkActionAttributes> {
    let status = if action.is_finished { "finished" } else { "running" };
    Resource::new(
        "bulk-actions",
        action.id,
        attributes(&action.operation, status, Some(action.created_at), &action.items),
    )
}

impl BulkActionInput {
    async fn operation(&self, app: &App, organization: &Permitted<Organization>) -> Result<Operation> {
        let name = self.operation.trim().to_lowercase();
        let attributes: [(_, _, &[&str]); 6] = [
            ("force", self.force, &["delete"]),
            ("message", !self.message.is_empty(), &["plan", "lock"]),
            ("plan-only", self.plan_only, &["plan"]),
            ("tags", !self.tags.is_empty(), &["add-tags", "remove-tags"]),
            ("project", !self.project.is_empty(), &["move"]),
            ("settings", !self.settings.is_empty(), &["update"]),
        ];
        if let Some((field, ..)) = attributes.iter().find(|(_, is_given, of)| *is_given && !of.contains(&&*name)) {
            let why = format!("The operation {name} takes no {field}. To choose workspaces, use filter.");
            return Err(Error::invalid(field, why).into());
        }
        Ok(match name.as_str() {
            "plan" => Operation::Plan { message: self.message.clone(), plan_only: self.plan_only },
            "lock" => Operation::Lock { reason: self.message.clone() },
            "move-state-here" => Operation::MoveStateHere,
            "move-state-back" => Operation::MoveStateBack,
            "delete" => Operation::Delete { force: self.force },
            "unlock" => Operation::Unlock,
            "add-tags" => Operation::AddTags { tags: parse_tags(&self.tags) },
            "remove-tags" => Operation::RemoveTags { tags: parse_tags(&self.tags) },
            "move" => bulk_actions::move_to(app, organization, &self.project).await?,
            "update" => Operation::Update { settings: self.settings.clone() },
            _ => {
                let why = "The operation is one of: plan, lock, unlock, add-tags, remove-tags, move, update, delete, \
                           move-state-here, move-state-back.";
                return Err(Error::invalid("operation", why).into());
            }
        })
    }
}

pub(super) async fn selection(
    app: &App,
    organization: &Permitted<Organization>,
    ids: &Option<Vec<String>>,
    filter: &Option<BulkFilter>,
) -> Result<Selection> {
    match (ids, filter) {
        (Some(ids), None) => {
            Ok(Selection::Ids(ids.iter().map(|id| extract::id("workspace", id)).collect::<Result<_>>()?))
        }
        (None, Some(filter)) => Ok(Selection::Matching(Box::new(Filter {
            search: filter_text("search", &filter.search)?.to_owned(),
            pattern: Some(filter_text("pattern", &filter.pattern)?.trim().to_owned()).filter(|it| !it.is_empty()),
            project: projects::find_named(app, organization, filter_text("project", &filter.project)?).await?,
            conditions: Condition::parse_list(filter_text("status", &filter.status)?)?,
            ..Filter::by_tags(filter_text("tags", &filter.tags)?)
        }))),
        _ => Err(Error::invalid("workspace-ids", "Give either workspace-ids or a filter.").into()),
    }
}

/// Plan, lock, unlock, tag, move, change or delete many workspaces. Rights are checked in each, and the work goes on in the background
#[utoipa::path(post, path = "/organizations/{organization}/bulk-actions", request_body = Input<BulkActionInput>,
    responses((status = 201, body = One<BulkActionAttributes>), (status = 200, body = One<BulkActionAttributes>)))]
async fn create_bulk_action(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<BulkActionInput>,
) -> Result<Response> {
    let input = input.data.attributes;
    let operation = input.operation(&app, &organization).await?;
    let selected = bulk_actions::select(
        &app,
        &organization,
        selection(&app, &organization, &input.workspace_ids, &input.filter).await?,
    )
    .await?;
    if input.dry_run {
        let preview =
            attributes(&operation, "preview", None, &bulk_actions::preview(&app, &operation, &selected).await?);
        return Ok(One::from(Resource::new("bulk-actions", "preview", preview)).into_response());
    }
    Ok(created(resource(&*bulk_actions::start(&app, &organization, operation, &selected).await?)))
}

/// Show how far a bulk action is, with the result in each workspace
#[utoipa::path(get, path = "/bulk-actions/{bulk_action_id}", responses((status = 200, body = One<BulkActionAttributes>)))]
async fn read_bulk_action(app: State<App>, Caller(actor): Caller, params: Params) -> Result<One<BulkActionAttributes>> {
    let id: BulkActionId = params.id("bulk action")?;
    Ok(resource(&*bulk_actions::find(&app, &actor, id).await?).into())
}
