//! Policies written in Rego. This module stores them, `sets` assigns them to workspaces, `evaluation` evaluates them
//! for a run, and `checks` holds the results.

pub mod checks;
pub mod evaluation;
pub mod files;
pub mod sets;
pub mod trials;

use furrow_model::access::Rights;
use furrow_model::automation::policies::{self, Level, Modules, Rule};
use furrow_model::ids::{OrganizationId, PolicyId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, audit, crypto, names};
use furrow_tenancy::access::{Action, Actor, Permitted, Protected};
use furrow_tenancy::organizations::Organization;
use furrow_tools::opa::Failure;
use serde_json::{Value, json};

use crate::Automation;

/// Limits how many OPA processes the saving and trying of policies start at once. Policy checks have the limits of the
/// task queue.
static EVALUATIONS_IN_REQUESTS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);

/// The input of a run whose plan changes nothing.
const EMPTY_PLAN: &str = r#"{
    "run": {
        "message": "", "is_destroy": false, "speculative": false, "target_addrs": [], "replace_addrs": [],
        "organization": {"name": "example"}, "project": {"name": "example"}, "workspace": {"name": "example", "tags": [], "tag_bindings": {}}
    },
    "plan": {
        "variables": {}, "resource_changes": [], "resource_drift": [], "output_changes": {},
        "planned_values": {"root_module": {"resources": []}}, "configuration": {"root_module": {}}
    }
}"#;

#[derive(Clone, Debug)]
pub struct Policy {
    pub id: PolicyId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    /// An empty query selects the rule `deny` of the source's package.
    pub query: String,
    pub level: Level,
    pub source: String,
    /// The number of policy sets that include this policy.
    pub sets: i64,
    pub updated_at: Time,
}

/// Members may read the policies that apply to their runs.
impl Protected for Policy {
    const NOUN: &str = "policy";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse)
    }
}

impl Policy {
    pub fn rule(&self) -> Rule {
        Rule { name: self.name.clone(), query: query_or_default(&self.query, &self.source), level: self.level }
    }

    /// Returns this policy's source alone. Policies are evaluated separately, so that two with the same package name do
    /// not mix.
    fn modules(&self) -> Modules {
        Modules::from([(String::new(), self.source.clone())])
    }

    fn describe(&self) -> Value {
        json!({
            "name": self.name, "description": self.description, "query": self.query, "enforcement-level": self.level,
            "sha256": hex::encode(crypto::sha256(&self.source)),
        })
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub description: Option<String>,
    pub query: Option<String>,
    pub level: Option<Level>,
    pub source: Option<String>,
}

async fn load(app: &Automation, organization: Option<OrganizationId>, ids: &[PolicyId]) -> Result<Vec<Policy>> {
    let all = sqlx::query_as!(
        Policy,
        r#"SELECT p.id, p.organization_id, o.name AS organization, p.name, p.description, p.query, p.level, p.source, p.updated_at,
                  (SELECT count(*) FROM policy_set_links WHERE policy_id = p.id) AS "sets!"
           FROM policies p JOIN organizations o ON o.id = p.organization_id WHERE p.organization_id = $1 OR p.id = ANY($2) ORDER BY lower(p.name)"#,
        organization.map(OrganizationId::uuid),
        &Vec::from_iter(ids.iter().map(|id| id.uuid())),
    );
    Ok(all.fetch_all(&app.db).await?)
}

pub async fn find(app: &Automation, actor: &Actor, id: PolicyId) -> Result<Permitted<Policy>> {
    actor.see(load(app, None, &[id]).await?.pop())
}

pub async fn list(app: &Automation, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Policy>>> {
    Ok(organization.actor().filter_visible(load(app, Some(organization.id), &[]).await?))
}

/// Compiles the modules with OPA, so that their author sees a mistake before a run fails on it.
async fn compile(app: &Automation, modules: &Modules, field: &'static str) -> Result<()> {
    match app.opa.evaluate(modules, "true", || async { Ok(&b"{}"[..]) }).await {
        Ok(_) => Ok(()),
        Err(Failure::Invalid(why) | Failure::Failed(why)) => Err(Error::invalid(field, why)),
        Err(error @ Failure::Unavailable(_)) => Err(Error::Unavailable(error.to_string())),
    }
}

fn query_or_default(query: &str, source: &str) -> String {
    if query.is_empty() { policies::default_query(source).unwrap_or_default() } else { query.to_owned() }
}

/// Refuses a policy that does not compile, or whose query gives no list of violations for a plan without changes. Such
/// a policy would fail every run that it meets.
async fn check_source(app: &Automation, source: &str, query: &str) -> Result<()> {
    let _turn = EVALUATIONS_IN_REQUESTS.acquire().await;
    if source.len() > policies::MAX_BYTES {
        return Err(Error::invalid("source", "The policy is larger than the limit of 1 MB."));
    }
    policies::check_input(source).map_err(|why| Error::invalid("source", why))?;
    policies::check_input_names(source).map_err(|why| Error::invalid("source", why))?;
    if source.contains("main = rule") {
        return Err(Error::invalid(
            "source",
            "This looks like Sentinel. Furrow runs policies that are written in Rego.",
        ));
    }
    let modules = Modules::from([(String::new(), source.to_owned())]);
    compile(app, &modules, "source").await?;
    if query.is_empty() && !source.contains("deny") {
        return Err(Error::invalid(
            "query",
            "The policy has no rule deny. Give the query of the rule that lists violations.",
        ));
    }
    let (field, query) = (if query.is_empty() { "source" } else { "query" }, query_or_default(query, source));
    policies::check_query(&query).map_err(|why| Error::invalid("query", why))?;
    match app.opa.evaluate(&modules, &policies::whole_query(&query), || async { Ok(EMPTY_PLAN.as_bytes()) }).await {
        Ok(value) => policies::violations(&query, value)
            .map(drop)
            .map_err(|why| Error::invalid(field, format!("The policy gives no verdict. {why}"))),
        // An error such as a division by zero may come only from this input, so it proves nothing about real plans.
        Err(_) => Ok(()),
    }
}

async fn store<T>(
    app: &Automation,
    place: &Permitted<T>,
    before: Option<&Policy>,
    blank: Policy,
    changes: Changes,
) -> Result<Permitted<Policy>> {
    place.require(Action::ManagePolicies)?;
    let it = Policy {
        name: names::name(changes.name.as_deref().unwrap_or(&blank.name))?.to_owned(),
        description: names::description(changes.description.as_deref().unwrap_or(&blank.description))?.to_owned(),
        query: changes.query.unwrap_or(blank.query).trim().to_owned(),
        level: changes.level.unwrap_or(blank.level),
        source: changes.source.clone().unwrap_or(blank.source),
        ..blank
    };
    // The source is optional, because HCP Terraform's clients create a policy first and upload its source afterwards.
    if changes.source.is_some() || !it.source.is_empty() && before.is_none_or(|before| before.query != it.query) {
        check_source(app, &it.source, &it.query).await?;
    } else if !it.query.is_empty() {
        policies::check_query(&it.query).map_err(|why| Error::invalid("query", why))?;
    }
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO policies (id, organization_id, name, description, query, level, source) VALUES ($1, $2, $3, $4, $5, $6, coalesce($7, ''))
         ON CONFLICT (id) DO UPDATE SET name = $3, description = $4, query = $5, level = $6, source = coalesce($7, policies.source), updated_at = now()",
        it.id.uuid(),
        it.organization_id.uuid(),
        it.name,
        it.description,
        it.query,
        it.level.as_str(),
        changes.source,
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("policy", &it.name))?;
    let entry = match before {
        Some(before) => place.audit("policy.update").with(audit::difference(&before.describe(), &it.describe())),
        None => place.audit("policy.create").with(it.describe()),
    };
    entry.on(it.id, &it.name).commit(tx).await?;
    find(app, place.actor(), it.id).await
}

pub async fn create(
    app: &Automation,
    organization: &Permitted<Organization>,
    changes: Changes,
) -> Result<Permitted<Policy>> {
    let blank = Policy {
        id: PolicyId::generate(),
        organization_id: organization.id,
        organization: organization.name.clone(),
        name: String::new(),
        description: String::new(),
        query: String::new(),
        level: Level::Advisory,
        source: String::new(),
        sets: 0,
        updated_at: Time::default(),
    };
    store(app, organization, None, blank, changes).await
}

pub async fn update(app: &Automation, policy: &Permitted<Policy>, changes: Changes) -> Result<Permitted<Policy>> {
    store(app, policy, Some(policy), Policy::clone(policy), changes).await
}

pub async fn delete(app: &Automation, policy: &Permitted<Policy>) -> Result<()> {
    policy.require(Action::ManagePolicies)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM policies WHERE id = $1", policy.id.uuid()).execute(&mut *tx).await?;
    policy.audit("policy.delete").on(policy.id, &policy.name).commit(tx).await
}
