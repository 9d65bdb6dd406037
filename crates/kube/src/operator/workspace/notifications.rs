//! Syncs the workspace's notifications, which are matched by name and type.

use furrow_client::Resource;
use serde_json::json;

use super::{Pass, has_attributes, reject_duplicates};
use crate::operator::lookup::text;
use crate::operator::report::{Report, ReportContext, Result};
use crate::operator::resources::Notification;

const FIELD: &str = "spec.notifications";

/// A token cannot be read back for comparison, so every notification is sent again with each new generation.
pub async fn sync(pass: Pass<'_>, workspace: &str, is_new_generation: bool) -> Result<()> {
    let Some(wanted) = pass.desired(&pass.spec.notifications) else { return Ok(()) };
    reject_duplicates("notifications", wanted.iter().map(|it| it.name.as_str()))?;
    let path = format!("/workspaces/{workspace}/notification-configurations");
    let mut stored = pass.organization.list(&path, &[]).await.about(FIELD)?;
    for it in wanted {
        let is_it = |one: &Resource| text(one, "name") == it.name.trim() && text(one, "destination-type") == it.kind;
        let current = stored.iter().position(is_it).map(|place| stored.swap_remove(place));
        save(pass, &path, it, current, is_new_generation).await.about(format!("{FIELD}, {}", it.name))?;
    }
    for extra in stored {
        pass.organization.api.delete(&format!("/notification-configurations/{}", extra.id)).await.about(FIELD)?;
    }
    Ok(())
}

async fn save(pass: Pass<'_>, path: &str, it: &Notification, current: Option<Resource>, is_forced: bool) -> Result<()> {
    let mut users = Vec::new();
    for email in it.email_users.iter().flatten() {
        let members = pass.organization.path("/organization-memberships")?;
        let members = pass.organization.list(&members, &[("filter[email]", email)]).await?;
        let user = members.first().and_then(|member| member.related("user"));
        users.push(user.ok_or_else(|| Report::missing(format!("No member has the address {email}.")))?.to_owned());
    }
    let token = it.token.as_deref().unwrap_or_default();
    let mut attributes = json!({
        "name": it.name.trim(), "destination-type": it.kind, "enabled": it.enabled != Some(false), "signed": !token.is_empty(),
        "url": it.url.as_deref().unwrap_or_default().trim(), "triggers": it.triggers.as_deref().unwrap_or_default(),
        "email-addresses": it.email_addresses.as_deref().unwrap_or_default(),
    });
    if !is_forced
        && current
            .as_ref()
            .is_some_and(|current| has_attributes(current, &attributes) && current.all_related("users") == users)
    {
        return Ok(());
    }
    attributes["token"] = token.into();
    let users = Vec::from_iter(users.iter().map(|id| json!({"id": id})));
    let data = json!({"attributes": attributes, "relationships": {"users": {"data": users}}});
    match current {
        Some(current) => {
            pass.organization.api.update(&format!("/notification-configurations/{}", current.id), data).await?
        }
        None => pass.organization.api.create(path, data).await?,
    };
    Ok(())
}
