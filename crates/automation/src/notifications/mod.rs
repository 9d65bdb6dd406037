//! Notification configurations. `events` queues notices for them, and `delivery` sends those.

pub mod delivery;
pub mod events;
mod mail;
mod subscribers;
pub mod token_reminders;

pub use delivery::{Delivery, history, verify};
use furrow_model::automation::notices::{Destination, Trigger};
use furrow_model::ids::{NotificationId, OrganizationId, UserId};
use furrow_platform::{Error, Result, Time, Tx, audit, names};
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use subscribers::Subscriber;

use crate::{Automation, webhooks};

const NOUN: &str = "notification configuration";
const MAX_NOTIFICATIONS: usize = 20;
const MAX_RECIPIENTS: usize = 50;

/// A webhook's address and signing token. Both are stored encrypted, because the address of a chat webhook is itself a
/// secret.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Hook {
    url: String,
    token: String,
}

#[derive(Clone)]
pub struct Notification {
    pub id: NotificationId,
    pub subscriber: Subscriber,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub destination: Destination,
    pub enabled: bool,
    pub triggers: Vec<Trigger>,
    hook: Hook,
    pub email_addresses: Vec<String>,
    pub users: Vec<UserId>,
    pub created_at: Time,
    pub updated_at: Time,
}

impl Notification {
    pub fn url(&self) -> &str {
        &self.hook.url
    }

    pub fn has_token(&self) -> bool {
        !self.hook.token.is_empty()
    }

    pub fn host(&self) -> String {
        webhooks::host(self.url())
    }

    fn describe(&self) -> Value {
        json!({
            "name": self.name, "destination-type": self.destination, "enabled": self.enabled, "triggers": self.triggers,
            "host": self.host(), "signed": self.has_token(), "email-addresses": self.email_addresses, "users": self.users,
        })
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub destination: Option<Destination>,
    pub enabled: Option<bool>,
    pub triggers: Option<Vec<Trigger>>,
    pub url: Option<String>,
    pub token: Option<String>,
    pub email_addresses: Option<Vec<String>>,
    pub users: Option<Vec<UserId>>,
}

async fn load(
    app: &Automation,
    tx: &mut Tx,
    subscriber: Option<Subscriber>,
    id: Option<NotificationId>,
) -> Result<Vec<Notification>> {
    let rows = sqlx::query!(
        "SELECT n.*, o.name AS organization FROM notifications n JOIN organizations o ON o.id = n.organization_id
         WHERE n.id = $2 OR workspace_id = $1 OR workspace_id IS NULL AND coalesce(project_id, team_id, organization_id) = $1 ORDER BY n.id",
        subscriber.map(Subscriber::uuid),
        id.map(NotificationId::uuid)
    );
    let all = rows.fetch_all(tx).await?.into_iter().map(|row| {
        Ok(Notification {
            id: row.id,
            subscriber: (row.workspace_id.map(Subscriber::Workspace))
                .or(row.project_id.map(Subscriber::Project))
                .or(row.team_id.map(Subscriber::Team))
                .unwrap_or(Subscriber::Organization(row.organization_id)),
            organization_id: row.organization_id,
            organization: row.organization,
            name: row.name,
            destination: row.destination,
            enabled: row.enabled,
            triggers: row.triggers,
            hook: app.keys.unseal_json(row.id.uuid(), &row.sealed_hook)?,
            email_addresses: row.email_addresses,
            users: row.user_ids,
            created_at: row.created_at,
            updated_at: row.updated_at,
        })
    });
    all.collect()
}

async fn get(app: &Automation, tx: &mut Tx, id: NotificationId) -> Result<Notification> {
    load(app, tx, None, Some(id)).await?.pop().ok_or(Error::NotFound(NOUN))
}

/// Only users who may change a notification can find it, since its address is a secret.
pub async fn find(app: &Automation, actor: &Actor, id: NotificationId) -> Result<Permitted<Notification>> {
    let found = get(app, &mut *app.db.acquire().await?, id).await?;
    match found.subscriber.permitted_to(app, actor).await {
        Err(Error::NotFound(_) | Error::Forbidden(_)) => Err(Error::NotFound(NOUN)),
        subscriber => Ok(subscriber?.extend(found)),
    }
}

pub async fn list(app: &Automation, subscriber: &Permitted<Subscriber>) -> Result<Vec<Permitted<Notification>>> {
    Ok(subscriber.extend_to(load(app, &mut *app.db.acquire().await?, Some(**subscriber), None).await?))
}

fn check_hook(app: &Automation, it: &Notification) -> Result<()> {
    webhooks::check_url(app, it.url())?;
    if it.has_token() && it.destination != Destination::Generic {
        return Err(Error::invalid("token", "Only a generic webhook is signed. Leave the token empty."));
    } else if !it.email_addresses.is_empty() || !it.users.is_empty() {
        return Err(Error::invalid("email-addresses", "Only an email has recipients. Leave them empty."));
    }
    Ok(())
}

async fn check_email(app: &Automation, tx: &mut Tx, it: &Notification, before: &[UserId]) -> Result<()> {
    if app.mail.is_none() && it.enabled {
        return Err(Error::invalid("destination-type", mail::NOT_SET_UP));
    } else if !it.url().is_empty() || it.has_token() {
        return Err(Error::invalid("url", "An email has no webhook address and no token. Leave them empty."));
    } else if it.email_addresses.len() + it.users.len() > MAX_RECIPIENTS {
        return Err(Error::invalid("email-addresses", format!("Give at most {MAX_RECIPIENTS} recipients.")));
    } else if let Some(bad) = it.email_addresses.iter().find(|typed| typed.parse::<lettre::Address>().is_err()) {
        return Err(Error::invalid(
            "email-addresses",
            format!("{bad:?} is not an email address, such as name@example.com."),
        ));
    }
    let new = Vec::from_iter(it.users.iter().copied().filter(|user| !before.contains(user)));
    if mail::addresses_of(tx, it.organization_id, it.subscriber.workspace(), &new).await?.len() < new.len() {
        return Err(Error::invalid("users", "Each user needs an email address, and the right to see the workspace."));
    }
    Ok(())
}

async fn store(app: &Automation, tx: &mut Tx, current: Notification, changes: Changes) -> Result<Notification> {
    fn distinct<T: PartialEq>(list: impl IntoIterator<Item = T>) -> Vec<T> {
        list.into_iter().fold(Vec::new(), |mut kept, item| {
            kept.extend((!kept.contains(&item)).then_some(item));
            kept
        })
    }
    let addresses = changes.email_addresses.unwrap_or(current.email_addresses);
    let it = Notification {
        name: names::title(changes.name.as_deref().unwrap_or(&current.name))?.to_owned(),
        destination: changes.destination.unwrap_or(current.destination),
        enabled: changes.enabled.unwrap_or(current.enabled),
        triggers: distinct(changes.triggers.unwrap_or(current.triggers)),
        hook: Hook {
            url: changes.url.unwrap_or(current.hook.url).trim().to_owned(),
            token: changes.token.unwrap_or(current.hook.token),
        },
        email_addresses: distinct(
            addresses.iter().map(|typed| typed.trim().to_owned()).filter(|typed| !typed.is_empty()),
        ),
        users: distinct(changes.users.unwrap_or(current.users.clone())),
        ..current
    };
    if it.triggers.contains(&Trigger::Verification) {
        return Err(Error::invalid("triggers", "A verification is sent on request, and is no trigger."));
    }
    names::prose("token", &it.hook.token)?;
    if it.destination == Destination::Email {
        check_email(app, tx, &it, &current.users).await?
    } else {
        check_hook(app, &it)?
    }
    sqlx::query!(
        "INSERT INTO notifications (id, workspace_id, name, destination, enabled, triggers, sealed_hook, email_addresses, user_ids,
                                    organization_id, project_id, team_id)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT (id) DO UPDATE
         SET name = $3, destination = $4, enabled = $5, triggers = $6, sealed_hook = $7, email_addresses = $8, user_ids = $9, updated_at = now()",
        it.id.uuid(),
        it.subscriber.workspace().map(|id| id.uuid()),
        it.name,
        it.destination.as_str(),
        it.enabled,
        &Vec::from_iter(it.triggers.iter().map(ToString::to_string)),
        app.keys.seal_json(it.id.uuid(), &it.hook),
        &it.email_addresses,
        &Vec::from_iter(it.users.iter().map(|user| user.uuid())),
        it.organization_id.uuid(),
        matches!(it.subscriber, Subscriber::Project(_)).then(|| it.subscriber.uuid()),
        matches!(it.subscriber, Subscriber::Team(_)).then(|| it.subscriber.uuid()),
    )
    .execute(&mut *tx)
    .await?;
    get(app, tx, it.id).await
}

pub async fn create(
    app: &Automation,
    subscriber: &Permitted<Subscriber>,
    changes: Changes,
) -> Result<Permitted<Notification>> {
    let mut tx = app.db.begin().await?;
    subscriber.lock(&mut tx).await?;
    if load(app, &mut tx, Some(**subscriber), None).await?.len() >= MAX_NOTIFICATIONS {
        return Err(Error::invalid(
            "",
            format!("There can be at most {MAX_NOTIFICATIONS} notifications in one place."),
        ));
    }
    let organization = subscriber.place().organization.ok_or(Error::NotFound("organization"))?;
    let organization = organizations::get(&mut tx, organization).await?;
    let unnamed = || Error::invalid("destination-type", "Give generic, slack, microsoft-teams or email.");
    let blank = Notification {
        id: NotificationId::generate(),
        subscriber: **subscriber,
        organization_id: organization.id,
        organization: organization.name,
        name: String::new(),
        destination: changes.destination.ok_or_else(unnamed)?,
        enabled: false,
        triggers: Vec::new(),
        hook: Hook::default(),
        email_addresses: Vec::new(),
        users: Vec::new(),
        created_at: Time::default(),
        updated_at: Time::default(),
    };
    let saved = store(app, &mut tx, blank, changes).await?;
    subscriber.audit("notification.create").on(saved.id, &saved.name).with(saved.describe()).commit(tx).await?;
    Ok(subscriber.extend(saved))
}

pub async fn update(
    app: &Automation,
    notification: &Permitted<Notification>,
    changes: Changes,
) -> Result<Permitted<Notification>> {
    let mut tx = app.db.begin().await?;
    notification.subscriber.lock(&mut tx).await?;
    let before = get(app, &mut tx, notification.id).await?;
    let after = store(app, &mut tx, before.clone(), changes).await?;
    let mut change = audit::difference(&before.describe(), &after.describe());
    for (name, differs) in
        [("url", before.hook.url != after.hook.url), ("token", before.hook.token != after.hook.token)]
    {
        if differs {
            change[name] = "changed".into();
        }
    }
    delivery::retry_now(&mut tx, &after).await?;
    notification.audit("notification.update").on(after.id, &after.name).with(change).commit(tx).await?;
    Ok(notification.extend(after))
}

pub async fn delete(app: &Automation, notification: &Permitted<Notification>) -> Result<()> {
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM notifications WHERE id = $1", notification.id.uuid()).execute(&mut *tx).await?;
    notification.audit("notification.delete").on(notification.id, &notification.name).commit(tx).await
}
