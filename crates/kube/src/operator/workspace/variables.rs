//! Syncs the workspace's variables.
//!
//! Invariant: neither a secret value nor a digest of one reaches the status.

use serde_json::json;

use super::{Pass, digest, has_attributes, reject_duplicates};
use crate::operator::lookup::{is_same_id, text};
use crate::operator::object::{Entry, Object};
use crate::operator::report::{Report, ReportContext, Result};
use crate::operator::resources::{ValueFrom, Variable, VariableRecord};

/// The prefix of the `valueID` of a value that is not secret.
pub const PLAIN_VALUE_PREFIX: &str = "sha256:";

struct Wanted<'a> {
    field: &'static str,
    category: &'static str,
    variable: &'a Variable,
    entry: Entry,
}

async fn value(object: &Object, variable: &Variable) -> Result<Option<Entry>> {
    let entry = match (variable.value.as_deref().unwrap_or_default(), &variable.value_from) {
        (text, None) => Some(Entry { text: text.to_owned(), version: format!("generation {}", object.generation()) }),
        ("", Some(ValueFrom { secret_key_ref: Some(at), config_map_key_ref: None })) => return object.secret(at).await,
        ("", Some(ValueFrom { secret_key_ref: None, config_map_key_ref: Some(at) })) => object.config_map(at).await?,
        _ => return Err(Report::invalid("Give one of value, valueFrom.secretKeyRef and valueFrom.configMapKeyRef.")),
    };
    Ok(entry.map(|entry| match variable.sensitive {
        Some(true) => entry,
        _ => Entry { version: format!("{PLAIN_VALUE_PREFIX}{}", digest(&json!(entry.text))), ..entry },
    }))
}

pub async fn sync(pass: Pass<'_>, workspace: &str, records: &mut Vec<VariableRecord>) -> Result<()> {
    // Read all values before writing any, so that a missing Secret leaves the workspace unchanged.
    let (mut wanted, mut managed) = (Vec::new(), Vec::new());
    for (field, category, list) in [
        ("terraformVariables", "terraform", &pass.spec.terraform_variables),
        ("environmentVariables", "env", &pass.spec.environment_variables),
    ] {
        let Some(list) = pass.desired(list) else { continue };
        reject_duplicates(field, list.iter().map(|it| it.name.as_str()))?;
        managed.push(category);
        for variable in list {
            let entry = value(pass.object, variable).await.about(format!("spec.{field}, {}", variable.name))?;
            wanted.extend(entry.map(|entry| Wanted { field, category, variable, entry }));
        }
    }

    let (api, path) = (pass.organization.api, format!("/workspaces/{workspace}/vars"));
    let mut stored = pass.organization.list(&path, &[]).await.about("Variables")?;
    records.retain_mut(|record| {
        let found = stored.iter().find(|it| is_same_id(&it.id, &record.id));
        found.inspect(|it| record.id.clone_from(&it.id)).is_some()
    });
    for Wanted { field, category, variable, entry } in wanted {
        let name = variable.name.trim();
        let place = stored.iter().position(|it| text(it, "key") == name && text(it, "category") == category);
        let current = place.map(|place| stored.swap_remove(place));
        let mut attributes = json!({
            "key": name, "category": category, "sensitive": variable.sensitive == Some(true),
            "description": variable.description.as_deref().unwrap_or_default().trim(),
            // HCP Terraform accepts `hcl` on an environment variable, where it has no effect, so it is ignored here.
            "hcl": variable.hcl == Some(true) && category == "terraform",
        });
        let record = |it: &furrow_client::Resource| VariableRecord {
            name: name.to_owned(),
            category: category.to_owned(),
            id: it.id.clone(),
            version_id: text(it, "version-id").to_owned(),
            value_id: entry.version.clone(),
        };
        if current.as_ref().is_some_and(|it| has_attributes(it, &attributes) && records.contains(&record(it))) {
            continue;
        }
        attributes["value"] = entry.text.as_str().into();
        let saved = match current {
            Some(current) => api.update(&format!("{path}/{}", current.id), json!({"attributes": attributes})).await,
            None => api.create(&path, json!({"attributes": attributes})).await,
        };
        let saved = record(&saved.about(format!("spec.{field}, {name}"))?);
        records.retain(|it| it.id != saved.id);
        records.push(saved);
    }
    stored.retain(|it| managed.contains(&text(it, "category")));
    for extra in stored {
        let subject = format!("Deleting the variable {}", text(&extra, "key"));
        api.delete(&format!("{path}/{}", extra.id)).await.about(subject)?;
        records.retain(|it| it.id != extra.id);
    }
    records.sort_by(|one, other| (&one.category, &one.name).cmp(&(&other.category, &other.name)));
    Ok(())
}
