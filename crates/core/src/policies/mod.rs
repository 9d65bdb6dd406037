//! Policies in Rego: written here, put to work by `sets`, evaluated in `evaluation` and read in `checks`.

pub mod checks;
pub(crate) mod evaluation;
pub mod sets;

use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, PolicyId};
use furrow_model::policies::{self, Level, Modules, Rule};
use furrow_tools::opa::Failure;
use serde_json::{Value, json};

use crate::access::{Action, Actor, Permitted, Protected, Scope};
use crate::organizations::Organization;
use crate::{App, Error, Result, Time, accounts, audit, names};

#[derive(Clone, Debug)]
pub struct Policy {
    pub id: PolicyId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    /// Empty for the rule `deny` of the source's package.
    pub query: String,
    pub level: Level,
    pub source: String,
    /// How many have it.
    pub sets: i64,
    pub updated_at: Time,
}

/// Members may read the rules that they are held to.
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
        let query = Some(self.query.clone())
            .filter(|query| !query.is_empty())
            .or_else(|| policies::default_query(&self.source));
        Rule { name: self.name.clone(), query: query.unwrap_or_default(), level: self.level }
    }

    /// Each is evaluated alone, so that two with the same package do not mix.
    fn modules(&self) -> Modules {
        Modules::from([(String::new(), self.source.clone())])
    }

    fn describe(&self) -> Value {
        json!({
            "name": self.name, "description": self.description, "query": self.query, "enforcement-level": self.level,
            "sha256": hex::encode(accounts::sha256(&self.source)),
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

async fn load(app: &App, organization: Option<OrganizationId>, ids: &[PolicyId]) -> Result<Vec<Policy>> {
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

pub async fn find(app: &App, actor: &Actor, id: PolicyId) -> Result<Permitted<Policy>> {
    actor.see(load(app, None, &[id]).await?.pop())
}

pub async fn list(app: &App, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Policy>>> {
    Ok(organization.actor().sift(load(app, Some(organization.id), &[]).await?))
}

/// Has OPA compile the modules, so that a mistake is found by their author and not by the next run.
async fn compile(app: &App, modules: &Modules, field: &'static str) -> Result<()> {
    match app.settings.opa.evaluate(modules, "true", || async { Ok(&b"{}"[..]) }).await {
        Ok(_) => Ok(()),
        Err(Failure::Invalid(why) | Failure::Failed(why)) => Err(Error::invalid(field, why)),
        Err(error @ Failure::Unavailable(_)) => Err(Error::Unavailable(error.to_string())),
    }
}

async fn store<T>(
    app: &App,
    place: &Permitted<T>,
    before: Option<&Policy>,
    blank: Policy,
    changes: Changes,
) -> Result<Permitted<Policy>> {
    place.require(Action::ManagePolicies)?;
    let it = Policy {
        name: names::name(changes.name.as_deref().unwrap_or(&blank.name))?.to_owned(),
        description: names::prose("description", changes.description.as_deref().unwrap_or(&blank.description))?
            .to_owned(),
        query: changes.query.unwrap_or(blank.query).trim().to_owned(),
        level: changes.level.unwrap_or(blank.level),
        source: changes.source.clone().unwrap_or(blank.source),
        ..blank
    };
    // HCP Terraform's clients create a policy first, and upload its source then.
    if let Some(source) = &changes.source {
        if source.len() > policies::MAX_BYTES {
            return Err(Error::invalid("source", "The policy is larger than the limit of 1 MB."));
        }
        policies::check_input(source).map_err(|why| Error::invalid("source", why))?;
        compile(app, &it.modules(), "source").await?;
        if it.query.is_empty() && !source.contains("deny") {
            return Err(Error::invalid(
                "query",
                "The policy has no rule deny. Give the query of the rule that lists violations.",
            ));
        }
    }
    if !it.query.is_empty() || !it.source.is_empty() {
        policies::check_query(&it.rule().query).map_err(|why| Error::invalid("query", why))?;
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
    let act = match before {
        Some(before) => place.did("policy.update").with(audit::difference(&before.describe(), &it.describe())),
        None => place.did("policy.create").with(it.describe()),
    };
    act.on(it.id, &it.name).commit(tx).await?;
    find(app, place.actor(), it.id).await
}

pub async fn create(app: &App, organization: &Permitted<Organization>, changes: Changes) -> Result<Permitted<Policy>> {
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

pub async fn update(app: &App, policy: &Permitted<Policy>, changes: Changes) -> Result<Permitted<Policy>> {
    store(app, policy, Some(policy), Policy::clone(policy), changes).await
}

pub async fn delete(app: &App, policy: &Permitted<Policy>) -> Result<()> {
    policy.require(Action::ManagePolicies)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM policies WHERE id = $1", policy.id.uuid()).execute(&mut *tx).await?;
    policy.did("policy.delete").on(policy.id, &policy.name).commit(tx).await
}
