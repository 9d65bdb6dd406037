//! Publishes a state's outputs as a ConfigMap and a Secret with the same name.
//!
//! Invariant: only objects that this resource controls are changed.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::lookup::Organization;
use super::object::Object;
use super::report::{Phase, Report, ReportContext, Result};

/// The annotation that records the state version and generation behind the data. Every read of a sensitive output is
/// audited, so outputs are read only when this changes.
const SOURCE_ANNOTATION: &str = "app.terraform.io/outputs-of";

#[derive(Deserialize)]
struct Output {
    name: String,
    sensitive: bool,
    /// The value stays raw JSON, so that a number keeps every digit.
    value: Option<Box<RawValue>>,
}

fn render(value: Option<&RawValue>) -> String {
    let json = value.map_or("null", RawValue::get);
    if let Ok(text) = serde_json::from_str(json) {
        return text;
    }
    // Remove whitespace outside strings, because the raw JSON keeps its indentation from the state file.
    let (mut is_quoted, mut is_escaped) = (false, false);
    let keep = |c: &char| {
        is_quoted ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        is_quoted || !c.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

/// Writes the workspace's current outputs. `keys` pairs an output's name with each key to publish it under instead.
pub async fn publish(
    object: &Object,
    organization: &Organization<'_>,
    workspace: &furrow_client::Resource,
    suffix: &str,
    keys: &[(&str, &str)],
) -> Result<()> {
    let (name, version) =
        (format!("{}{suffix}", object.fetched.name_any()), workspace.related("current-state-version"));
    let source = format!("{}, generation {}", version.unwrap_or("no state"), object.generation());
    let (mut map, mut secret) =
        (existing_or_blank::<ConfigMap>(object, &name).await?, existing_or_blank::<Secret>(object, &name).await?);
    if [map.annotations(), secret.annotations()].iter().all(|all| all.get(SOURCE_ANNOTATION) == Some(&source)) {
        return Ok(());
    }
    let (mut plain, mut sensitive) = (BTreeMap::new(), BTreeMap::new());
    for output in read(organization, version).await.about("Outputs")? {
        let renamed = Vec::from_iter(keys.iter().filter(|(name, _)| *name == output.name).map(|(_, key)| *key));
        for key in if renamed.is_empty() { vec![output.name.as_str()] } else { renamed } {
            let data = if output.sensitive { &mut sensitive } else { &mut plain };
            data.insert(key.to_owned(), render(output.value.as_deref()));
        }
    }
    map.data = Some(plain);
    secret.data = Some(sensitive.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect());
    for metadata in [&mut map.metadata, &mut secret.metadata] {
        metadata.labels.get_or_insert_default().insert("workspaceID".into(), workspace.id.clone());
        metadata.annotations.get_or_insert_default().insert(SOURCE_ANNOTATION.into(), source.clone());
    }
    write(object.namespaced_api(), &secret).await?;
    write(object.namespaced_api(), &map).await
}

async fn read(organization: &Organization<'_>, version: Option<&str>) -> Result<Vec<Output>> {
    let Some(version) = version else { return Ok(Vec::new()) };
    let mut outputs = Vec::new();
    for it in organization.api.list::<Output>(&format!("/state-versions/{version}/outputs"), &[], usize::MAX).await? {
        // The list omits values that the token may not read. Requesting such an output directly returns the reason.
        outputs.push(match it.attributes.sensitive && it.attributes.value.is_none() {
            true => organization.api.get(&format!("/state-version-outputs/{}", it.id)).await?.attributes,
            false => it.attributes,
        });
    }
    Ok(outputs)
}

/// Returns the existing object, or a blank one to create. Fails if this resource does not control the existing one.
async fn existing_or_blank<K>(object: &Object, name: &str) -> Result<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>
        + Clone
        + Debug
        + Default
        + DeserializeOwned,
{
    let Some(found) = object.namespaced_api::<K>().get_opt(name).await? else {
        let mut blank = K::default();
        blank.meta_mut().name = Some(name.to_owned());
        blank.owner_references_mut().extend(object.fetched.controller_owner_ref(&object.kind));
        return Ok(blank);
    };
    let whose = match found.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) if owner.uid == object.uid() => return Ok(found),
        Some(owner) => format!("belongs to another, the {} {} with the uid {}", owner.kind, owner.name, owner.uid),
        None => "was not made for this resource".to_owned(),
    };
    let why = format!("The {} {name} {whose}. Delete it to make way for the outputs.", K::kind(&()));
    Err(Report::new(Phase::Failed, "OutputsConflict", why))
}

/// Creates or replaces the object. Fails if someone else has created or changed it since it was read.
async fn write<K: Resource + Clone + Debug + Serialize + DeserializeOwned>(api: Api<K>, it: &K) -> Result<()> {
    let written = match it.resource_version() {
        Some(_) => api.replace(&it.name_any(), &PostParams::default(), it).await,
        None => api.create(&PostParams::default(), it).await,
    };
    written.map(drop).about("Outputs")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_bare_and_the_rest_is_compact_json_with_every_digit() {
        for (json, wanted) in [
            (r#""a \"b\"\n""#, "a \"b\"\n"),
            ("123456789012345678901234567890", "123456789012345678901234567890"),
            ("true", "true"),
            ("{\n  \"a b\": [\n 1, \"c\\\\\", \"\\\" d\" ]\n}", r#"{"a b":[1,"c\\","\" d"]}"#),
        ] {
            assert_eq!(render(Some(&RawValue::from_string(json.into()).unwrap())), wanted);
        }
        assert_eq!(render(None), "null");
    }
}
