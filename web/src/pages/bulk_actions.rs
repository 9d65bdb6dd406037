//! One operation on many workspaces: the preview of what it would do, and then its progress.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::ids::BulkActionId;
use furrow_platform::wakeups::Topic;
use furrow_platform::{Error, Page, Paged};
use furrow_server::App;
use furrow_server::bulk_actions::{self, BulkAction, Item, Operation, Selection, Status};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::workspaces::parse_tags;

use crate::extract::{InPath, Listing, Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::live::{self, Update, View};
use crate::render::{Result, form_page, page, redirect};
use crate::{paths, show};

/// Each operation's name in a form, its label, and the right that it takes.
const OPERATIONS: [(&str, &str, Action); 10] = [
    ("plan", "Start runs", Action::Plan),
    ("lock", "Lock", Action::Lock),
    ("unlock", "Unlock", Action::Lock),
    ("add-tags", "Add tags", Action::ManageWorkspace),
    ("remove-tags", "Remove tags", Action::ManageWorkspace),
    ("move", "Move to a project", Action::MoveWorkspace),
    ("update", "Change a setting", Action::ManageWorkspace),
    ("delete", "Delete", Action::DeleteWorkspace),
    ("move-state-here", "Move state here", Action::ManageWorkspace),
    ("move-state-back", "Move state back", Action::ManageWorkspace),
];
/// The query's fields that describe the operation. Its other fields select the workspaces.
const OPERATION_FIELDS: [&str; 7] = ["operation", "message", "plan_only", "new_tags", "to_project", "setting", "value"];
const PAGE_SIZE: i64 = 100;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/bulk-actions", get(preview).post(start))
        .route("/app/{organization}/bulk-actions/{bulk_action}", get(show))
        .route("/app/{organization}/bulk-actions/{bulk_action}/live", get(stream_updates))
}

impl InPath for BulkAction {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(bulk_actions::find(app, actor, params.parse("bulk_action")?).await?)
    }
}

/// The names and labels of the operations that the visitor may carry out in at least one workspace.
pub(super) fn offered_operations(organization: &Permitted<Organization>) -> Vec<(&'static str, &'static str)> {
    OPERATIONS.iter().filter(|it| organization.allows_somewhere(it.2)).map(|it| (it.0, it.1)).collect()
}

/// Reads the operation. Returns `None` while a field that it needs has not been sent.
async fn operation(
    app: &App,
    organization: &Permitted<Organization>,
    form: &Pairs,
) -> Result<Option<Operation>, Error> {
    let (sent, message) = (|name| form.all(name).next(), form.text("message").to_owned());
    Ok(match form.text("operation") {
        "plan" => Some(Operation::Plan { message, plan_only: form.is_on("plan_only") }),
        "lock" => Some(Operation::Lock { reason: message }),
        "move-state-here" => Some(Operation::MoveStateHere),
        "move-state-back" => Some(Operation::MoveStateBack),
        "delete" => Some(Operation::Delete { force: false }),
        "unlock" => Some(Operation::Unlock),
        "add-tags" => sent("new_tags").map(|tags| Operation::AddTags { tags: parse_tags(tags) }),
        "remove-tags" => sent("new_tags").map(|tags| Operation::RemoveTags { tags: parse_tags(tags) }),
        "move" if let Some(project) = sent("to_project") => {
            Some(bulk_actions::move_to(app, organization, project).await?)
        }
        "move" => None,
        "update" => sent("setting").map(|name| Operation::Update {
            settings: [(name.to_owned(), bulk_actions::parse_setting(name, form.text("value")))].into_iter().collect(),
        }),
        _ => return Err(Error::invalid("", "Choose workspaces and what to do with them in the list of workspaces.")),
    })
}

#[derive(Template)]
#[template(path = "bulk_actions/items.html")]
struct Items {
    organization: String,
    /// The count of each status that occurs.
    counts: Vec<(Status, usize)>,
    items: Paged<Item>,
    /// The query without the page number.
    query: String,
    /// `None` in a preview. Otherwise, whether every workspace has been handled.
    is_finished: Option<bool>,
}

impl Items {
    fn new(organization: &str, mut items: Vec<Item>, page: Page, query: String, is_finished: Option<bool>) -> Self {
        const ORDER: [Status; 4] = [Status::Refused, Status::Pending, Status::Done, Status::Skipped];
        let counts = bulk_actions::count_statuses(&items);
        let counts = ORDER.into_iter().map(|status| (status, counts[&status])).filter(|it| it.1 > 0).collect();
        items.sort_by_key(|item| ORDER.iter().position(|status| *status == item.status));
        Self { organization: organization.to_owned(), counts, items: page.cut(items), query, is_finished }
    }

    fn handled(&self) -> usize {
        self.counts.iter().filter(|it| it.0 != Status::Pending).map(|it| it.1).sum()
    }

    /// Returns the class and the label of a status's badge.
    fn badge(&self, status: &Status) -> (&'static str, &'static str) {
        match (status, self.is_finished.is_none()) {
            (Status::Pending, true) => ("changed", "Will change"),
            (Status::Pending, false) => ("pending", "Waiting"),
            (Status::Done, _) => ("good", "Done"),
            (Status::Skipped, _) => ("stopped", "Nothing to do"),
            (Status::Refused, true) => ("errored", "Would be refused"),
            (Status::Refused, false) => ("errored", "Refused"),
        }
    }
}

#[derive(Template)]
#[template(path = "bulk_actions/preview.html")]
struct Preview {
    organization: Permitted<Organization>,
    projects: Vec<Permitted<Project>>,
    query: Pairs,
    /// The filters of the list in which the workspaces were selected.
    list_query: String,
    selected: usize,
    /// The operation's description and its expected results, once the form says enough.
    outcome: Option<(String, Items)>,
    /// The workspaces that would change. The form sends these, so that it never acts on one that was not shown.
    changing: Vec<String>,
    refusal: Refusal,
}

impl Preview {
    fn kind(&self) -> &str {
        self.query.text("operation")
    }

    fn title(&self) -> &'static str {
        OPERATIONS.iter().find(|it| it.0 == self.kind()).map_or("Bulk action", |it| it.1)
    }

    fn fields(&self, of_operation: bool) -> impl Iterator<Item = &(String, String)> {
        self.query
            .0
            .iter()
            .filter(move |(name, _)| name != "page" && OPERATION_FIELDS.contains(&name.as_str()) == of_operation)
    }
}

async fn preview(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(query): Query<Pairs>,
    Query(listing): Query<Listing>,
) -> Result {
    let (mut selected, mut outcome, mut changing) = (0, None, Vec::new());
    let previewed = async {
        let selection = match query.is_on("all") {
            true => Selection::Matching(Box::new(super::workspaces::filter(&listing)?)),
            false => Selection::Ids(query.parse_all("workspace")?),
        };
        let workspaces = bulk_actions::select(&app, &organization, selection).await?;
        selected = workspaces.len();
        let Some(operation) = operation(&app, &organization, &query).await? else { return Ok(()) };
        let items = bulk_actions::preview(&app, &operation, &workspaces).await?;
        changing.extend(items.iter().filter(|it| it.status == Status::Pending).map(|it| it.workspace_id.to_string()));
        let items = Items::new(&organization.name, items, listing.page_of(PAGE_SIZE), query.without_page(), None);
        outcome = Some((operation.describe(), items));
        Ok(())
    };
    let refusal = previewed.await.err().map(Refusal::of).transpose()?.unwrap_or_default();
    let projects = projects::list(&app, &organization).await?;
    let list_query = listing.query();
    let preview = Preview { organization, projects, query, list_query, selected, outcome, changing, refusal };
    form_page(preview.refusal.status(), preview)
}

async fn start(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let operation =
        operation(&app, &organization, &form).await?.ok_or_else(|| Error::invalid("", "The form is incomplete."))?;
    let ids = form.text("workspaces").split_whitespace().map(str::parse).collect::<Result<_, _>>();
    let selection = Selection::Ids(ids.map_err(|_| Error::NotFound("workspace"))?);
    let selected = bulk_actions::select(&app, &organization, selection).await?;
    let action = bulk_actions::start(&app, &organization, operation, &selected).await?;
    redirect(&paths::organization_page(&organization.name, &format!("bulk-actions/{}", action.id)))
}

fn render_parts(action: &BulkAction, page: Page) -> Result<Update, Error> {
    let items = Items::new(&action.organization, action.items.clone(), page, String::new(), Some(action.is_finished));
    let mut update = Update::of("items", items)?;
    (update.is_last, update.is_ticking) = (action.is_finished, true);
    Ok(update)
}

struct ProgressView(BulkActionId, Page);

impl View for ProgressView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        render_parts(&*bulk_actions::find(app, actor, self.0).await?, self.1)
    }
}

#[derive(Template)]
#[template(path = "bulk_actions/progress.html")]
struct Progress {
    organization: Permitted<Organization>,
    action: Permitted<BulkAction>,
    listing: Listing,
    update: Update,
}

async fn show(
    Visible(organization): Visible<Organization>,
    Visible(action): Visible<BulkAction>,
    Query(listing): Query<Listing>,
) -> Result {
    page(Progress { update: render_parts(&action, listing.page_of(PAGE_SIZE))?, organization, action, listing })
}

async fn stream_updates(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Visible(action): Visible<BulkAction>,
    Query(listing): Query<Listing>,
) -> Result {
    let view = ProgressView(action.id, listing.page_of(PAGE_SIZE));
    Ok(live::stream_updates(app, action.actor().clone(), vec![Topic::organization(organization.id)], view))
}
