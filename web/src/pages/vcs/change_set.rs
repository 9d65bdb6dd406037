//! The runs of one push or pull request, in groups that can be decided on together.

use std::collections::{BTreeMap, HashMap};

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::dependencies::effects::{self, Effects};
use furrow_model::ids::{ChangeSetId, PullRequestId, RunId};
use furrow_model::plan::review::{Change, Filter, Section};
use furrow_model::run::lifecycle::{RunStatus, StepKind};
use furrow_platform::wakeups::Topic;
use furrow_platform::{Error, Page};
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories::{self, Repository};
use furrow_tenancy::workspaces::Workspace;
use furrow_vcs::bulk_decisions::{self, BulkDecision};
use furrow_vcs::change_sets::unplanned::{self, Reason, Unplanned};
use furrow_vcs::change_sets::{self, ChangeSet, Group};
use furrow_vcs::pulls::{self, PullRequest};
use furrow_vcs::reviews::Totals;

use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::live::{self, Swap, Update, View};
use crate::render::{Result, form_page, redirect};
use crate::{paths, show};

const SAMPLED_GROUPS: usize = 10;
const SAMPLED_CHANGES: i64 = 5;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/change-sets/{change_set}", get(show_set).post(decide))
        .route("/app/{organization}/change-sets/{change_set}/live", get(stream_set_updates))
        .route("/app/{organization}/pull-requests/{pull_request}", get(show_pull))
        .route("/app/{organization}/pull-requests/{pull_request}/live", get(stream_pull_updates))
        .route("/app/{organization}/pull-requests/{pull_request}/approve", post(approve))
}

impl InPath for ChangeSet {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(change_sets::find(app, actor, params.parse("change_set")?).await?)
    }
}

impl InPath for PullRequest {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(pulls::find(app, actor, params.parse("pull_request")?).await?)
    }
}

/// The first changes of one run's plan, which the page shows for the run's whole group.
struct Sample {
    changes: Vec<Change>,
    has_more: bool,
}

/// A plan never changes, so a live page reads each sample once.
type Samples = HashMap<RunId, Sample>;

#[derive(Template)]
#[template(path = "vcs/groups.html")]
struct Groups<'a> {
    groups: Vec<Group<Permitted<Run>>>,
    unplanned: Vec<Unplanned>,
    effects: Effects,
    samples: &'a Samples,
}

impl<'a> Groups<'a> {
    /// Loads the groups, and adds to `samples` the ones that it lacks.
    async fn of(app: &App, set: Option<&Permitted<ChangeSet>>, samples: &'a mut Samples) -> Result<Self, Error> {
        let Some(set) = set else {
            return Ok(Self { groups: Vec::new(), unplanned: Vec::new(), effects: Effects::default(), samples });
        };
        let groups = change_sets::groups(app, set).await?;
        let planned = groups.iter().filter(|group| group.plan_summary.is_some()).map(|group| &group.runs[0]);
        for run in planned.take(SAMPLED_GROUPS) {
            if !samples.contains_key(&run.id)
                && let Ok(Some(found)) =
                    runs::review(app, run, &Filter::default(), Page::new(None, Some(SAMPLED_CHANGES))).await
            {
                let has_more = found.total > found.changes.len();
                let changes = found.changes.into_iter().filter(|it| it.section <= Section::Resources).collect();
                samples.insert(run.id, Sample { changes, has_more });
            }
        }
        let runs = Vec::from_iter(groups.iter().flat_map(|group| &group.runs).map(|run| &**run));
        let effects = effects::of_runs(app, set.actor(), &runs).await?;
        Ok(Self { groups, unplanned: unplanned::list(app, set).await?, effects, samples })
    }

    fn has_plan(&self) -> bool {
        self.runs().any(|run| run.plan_summary.is_some())
    }

    fn runs(&self) -> impl Iterator<Item = &Permitted<Run>> {
        self.groups.iter().flat_map(|group| &group.runs)
    }

    fn totals(&self) -> Totals {
        let mut totals = Totals { unplanned: self.unplanned.len() as u32, ..Totals::default() };
        for run in self.runs() {
            totals.add(run.status, 1, run.step(StepKind::Plan).map(|plan| plan.counts).unwrap_or_default());
        }
        totals
    }

    /// The ways in which the plans lose resources, each with the runs whose plans do so.
    fn risks(&self) -> BTreeMap<String, Vec<&Permitted<Run>>> {
        let mut risks = BTreeMap::<_, Vec<_>>::new();
        for run in self.runs().filter(|run| run.has_changes) {
            for item in run.plan_summary.iter().flat_map(|summary| &summary.items) {
                // Only the actions that lose resources have a count.
                if let Some(count) = item.count {
                    risks.entry(format!("{} {count} {}", item.action, item.what)).or_default().push(run);
                }
            }
        }
        risks
    }

    /// Says who must act, each time with the runs that wait for them.
    fn next_steps(&self) -> BTreeMap<String, Vec<&Permitted<Run>>> {
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for run in self.runs() {
            let step = match run.status {
                RunStatus::Errored | RunStatus::PolicySoftFailed => {
                    Some("Failed. Someone must fix the cause and run again.".into())
                }
                RunStatus::Planned | RunStatus::PlannedAndSaved => show::next_step(run),
                status if status.awaits_override() => show::next_step(run),
                _ => None,
            };
            step.into_iter().for_each(|step| steps.entry(step).or_default().push(run));
        }
        steps
    }
}

/// Returns the decisions on offer for these runs, each with its label and the number of runs it applies to.
fn offers(runs: &[Permitted<Run>]) -> Vec<(BulkDecision, &'static str, usize)> {
    let all = [
        (BulkDecision::ApproveForMerge, "Approve for the merge"),
        (BulkDecision::Approve, "Approve"),
        (BulkDecision::Apply, "Confirm and apply"),
        (BulkDecision::Discard, "Discard"),
    ];
    let count = |(verdict, words): (BulkDecision, _)| {
        (verdict, words, runs.iter().filter(|run| verdict.is_offered(run)).count())
    };
    all.into_iter().map(count).filter(|offer| offer.2 > 0).collect()
}

#[derive(Template)]
#[template(path = "vcs/pull_facts.html")]
struct PullFacts {
    pull: Permitted<PullRequest>,
    waiting: Vec<Permitted<Workspace>>,
    /// The head commit when the page was opened. The page offers actions only for this commit.
    read: String,
}

impl PullFacts {
    fn may_approve(&self) -> bool {
        self.waiting.iter().any(|workspace| workspace.allows(Action::Plan))
    }
}

enum ChangeSetView {
    Push(ChangeSetId, Samples),
    Pull(PullRequestId, String, Samples),
}

impl View for ChangeSetView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        let (id, read, samples) = match self {
            Self::Push(id, samples) => {
                let set = change_sets::find(app, actor, *id).await?;
                return Update::of("groups", Groups::of(app, Some(&set), samples).await?);
            }
            Self::Pull(id, read, samples) => (*id, read.clone(), samples),
        };
        let pull = pulls::find(app, actor, id).await?;
        let set = pulls::change_set(app, &pull).await?.filter(|set| set.commit_id == read);
        let mut update = Update::of("groups", Groups::of(app, set.as_ref(), samples).await?)?;
        update
            .add("pull", Swap::Morph, PullFacts { waiting: pulls::waiting(app, &pull).await?, pull, read })
            .map(|()| update)
    }
}

#[derive(Template)]
#[template(path = "vcs/change_set.html")]
struct SetPage {
    organization: Permitted<Organization>,
    repository: Permitted<Repository>,
    set: Permitted<ChangeSet>,
    update: Update,
    refusal: Refusal,
}

async fn render_set(
    app: &App,
    organization: Permitted<Organization>,
    set: Permitted<ChangeSet>,
    refusal: Refusal,
) -> Result {
    let repository = repositories::find(app, set.actor(), set.repository_id).await?;
    let update = ChangeSetView::Push(set.id, Samples::new()).update(app, set.actor()).await?;
    form_page(refusal.status(), SetPage { organization, repository, set, update, refusal })
}

async fn show_set(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(set): Visible<ChangeSet>,
) -> Result {
    render_set(&app, organization, set, Refusal::default()).await
}

async fn stream_set_updates(State(app): State<App>, Visible(set): Visible<ChangeSet>) -> Result {
    Ok(live::stream_updates(
        app,
        set.actor().clone(),
        vec![Topic::repository(set.repository_id)],
        ChangeSetView::Push(set.id, Samples::new()),
    ))
}

/// Applies a decision to the runs that the form names, so that it never covers a run that the user has not seen.
async fn decide(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(set): Visible<ChangeSet>,
    Form(form): Form<Pairs>,
) -> Result {
    let verdict = form.parse_all("verdict")?.pop().ok_or(Error::NotFound("decision"))?;
    let decided = bulk_decisions::decide(&app, &set, &form.parse_all("run")?, verdict, "").await.and_then(|results| {
        let mut refused =
            results.iter().filter_map(|(run, result)| Some(format!("{}: {}", run.workspace, result.as_ref().err()?)));
        let Some(first) = refused.next() else { return Ok(()) };
        Err(Error::Conflict(format!(
            "{} of {} runs were left as they are. {first}",
            refused.count() + 1,
            results.len()
        )))
    });
    match (decided, set.pull_request_id) {
        (Ok(()), Some(pull)) => redirect(&paths::pull_request(&organization.name, pull)),
        (Ok(()), None) => redirect(&paths::change_set(&organization.name, set.id)),
        (Err(error), _) => render_set(&app, organization, set, Refusal::of(error)?).await,
    }
}

#[derive(Template)]
#[template(path = "vcs/pull.html")]
struct PullPage {
    organization: Permitted<Organization>,
    repository: Permitted<Repository>,
    pull: Permitted<PullRequest>,
    update: Update,
    refusal: Refusal,
}

async fn render_pull(
    app: &App,
    organization: Permitted<Organization>,
    pull: Permitted<PullRequest>,
    refusal: Refusal,
) -> Result {
    let repository = repositories::find(app, pull.actor(), pull.repository_id).await?;
    let update = ChangeSetView::Pull(pull.id, pull.head.clone(), Samples::new()).update(app, pull.actor()).await?;
    form_page(refusal.status(), PullPage { organization, repository, pull, update, refusal })
}

async fn show_pull(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(pull): Visible<PullRequest>,
) -> Result {
    render_pull(&app, organization, pull, Refusal::default()).await
}

async fn stream_pull_updates(
    State(app): State<App>,
    Visible(it): Visible<PullRequest>,
    Query(query): Query<Pairs>,
) -> Result {
    Ok(live::stream_updates(
        app,
        it.actor().clone(),
        vec![Topic::repository(it.repository_id)],
        ChangeSetView::Pull(it.id, query.text("commit").into(), Samples::new()),
    ))
}

async fn approve(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(pull): Visible<PullRequest>,
    Form(form): Form<Pairs>,
) -> Result {
    match pulls::approve(&app, &pull, form.text("commit")).await {
        Ok(()) => redirect(&paths::pull_request(&organization.name, pull.id)),
        Err(error) => render_pull(&app, organization, pull, Refusal::of(error)?).await,
    }
}
