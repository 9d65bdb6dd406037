//! Converts a `v1alpha1` Workspace to `v1alpha2`. Unlike the original, the result neither applies nor destroys unless
//! someone asks.

use serde_json::{Value, json};

use super::{Conversion, v1alpha1};
use crate::operator::resources::without_nulls;

/// The label of the module in the root that the old operator generated.
const LABEL: &str = "operator";
/// This annotation is removed, because it holds the whole old manifest.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Treats a blank string as unset, because the old operator wrote empty strings for unset fields.
fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Returns the converted manifest, and notes for the user.
pub fn workspace(old: v1alpha1::Workspace, conversion: &Conversion) -> Result<(Value, Vec<String>), String> {
    let (v1alpha1::Workspace { mut metadata, spec }, mut notes) = (old, Vec::new());
    let name = match (spec.omit_namespace_prefix, non_blank(&metadata.namespace)) {
        (Some(true), _) => metadata.name.clone(),
        (_, namespace) => format!("{}-{}", namespace.unwrap_or(&conversion.namespace), metadata.name),
    };
    notes.push(format!("Its workspace is {name}. Move any existing state there before you apply this."));
    notes.push(
        "Its runs wait for confirmation (applyMethod: manual). The old operator applied them by itself; for that, set \
         applyMethod: auto."
            .into(),
    );
    notes.push(
        "Deleting the resource keeps the workspace and its resources (deletionPolicy: retain). The old operator \
         destroyed them; for that, set deletionPolicy: destroy."
            .into(),
    );
    match (&spec.module, &spec.vcs) {
        (None, None) => return Err("It has neither module nor vcs, so there is nothing to run.".into()),
        (Some(_), Some(_)) => notes.push(
            "It has both module and vcs. The old operator ran the repository; now the module runs, and the connection \
             supplies its credentials. To run the repository, remove spec.module."
                .into(),
        ),
        (None, Some(_)) => {
            notes.push("Outputs that are not sensitive now go to a ConfigMap, named like the Secret.".into())
        }
        (Some(_), None) => {}
    }

    let vcs = spec.vcs.as_ref().map(|vcs| {
        if let Some(id) = non_blank(&vcs.token_id).filter(|_| conversion.oauth_token_id.is_none()) {
            notes.push(format!(
                "{id} must be a connection's token on this server. If it is not, give --oauth-token-id."
            ));
        }
        json!({
            "oAuthTokenID": non_blank(&conversion.oauth_token_id).or(non_blank(&vcs.token_id)),
            "repository": vcs.repo_identifier,
            "branch": non_blank(&vcs.branch), "ingressSubmodules": vcs.ingress_submodules == Some(true),
        })
    });
    let pool = match (non_blank(&spec.agent_pool_name), non_blank(&spec.agent_pool_id)) {
        (Some(name), _) => Some(json!({"name": name})),
        (None, id) => id.map(|id| json!({"id": id})),
    };
    let key = non_blank(&spec.ssh_key_id).map(|it| json!({if it.starts_with("sshkey-") { "id" } else { "name" }: it}));
    for id in pool.iter().chain(&key).filter_map(|it| it["id"].as_str()) {
        notes.push(format!("{id} must be an id on this server. If it is not, give a name in its place."));
    }
    let triggers = spec.run_triggers.as_ref().map(|all| all.iter().map(|it| json!({"name": it.sourceable_name})));
    let version = non_blank(&spec.terraform_version).filter(|version| *version != "latest");
    if version.is_none() {
        notes.push(
            "It pins no version, so a new workspace gets OpenTofu. To keep Terraform, add engine: terraform.".into(),
        );
    }
    let [terraform, environment] = variables(&spec, conversion, &mut notes);
    let spec = json!({
        "name": name, "organization": spec.organization,
        "token": {"secretKeyRef": {"name": conversion.token_secret, "key": conversion.token_key}},
        "adopt": true, "runOnChange": true, "applyMethod": "manual", "deletionPolicy": "retain",
        "module": module(&spec, &mut notes), "versionControl": vcs, "sshKey": key, "agentPool": pool,
        "terraformVersion": version, "engine": version.map(|_| "terraform"),
        "terraformVariables": terraform, "environmentVariables": environment,
        "runTriggers": triggers.map(Value::from_iter), "notifications": notifications(&spec, &mut notes),
    });
    metadata.annotations.iter_mut().for_each(|all| drop(all.remove(LAST_APPLIED)));
    let metadata = json!({
        "name": metadata.name, "namespace": non_blank(&metadata.namespace), "labels": metadata.labels,
        "annotations": metadata.annotations.filter(|all| !all.is_empty()),
    });
    let new =
        json!({"apiVersion": "app.terraform.io/v1alpha2", "kind": "Workspace", "metadata": metadata, "spec": spec});
    Ok((without_nulls(&new), notes))
}

fn module(spec: &v1alpha1::Spec, notes: &mut Vec<String>) -> Option<Value> {
    let module = spec.module.as_ref()?;
    let outputs = spec.outputs.iter().flatten().map(|v1alpha1::Output { key, module_output_name: name }| {
        if key != name {
            notes.push(format!("The output {key} keeps its key in the Secret, but in the state it becomes {name}."));
        }
        // Mark every output as sensitive. The old operator put them all in the Secret, and pods read them there.
        json!({"name": name, "key": (key != name).then_some(key), "sensitive": true})
    });
    let outputs = Some(Vec::from_iter(outputs)).filter(|all| !all.is_empty());
    Some(json!({"source": module.source, "version": non_blank(&module.version), "name": LABEL, "outputs": outputs}))
}

/// Returns the Terraform variables and the environment variables, in that order.
fn variables(spec: &v1alpha1::Spec, conversion: &Conversion, notes: &mut Vec<String>) -> [Vec<Value>; 2] {
    let (mut lists, mut from_files) = ([Vec::new(), Vec::new()], Vec::new());
    for it in spec.variables.iter().flatten() {
        let (is_env, is_sensitive) = (it.environment_variable == Some(true), it.sensitive == Some(true));
        let value = it.value.as_deref().filter(|value| !value.is_empty());
        let source = match (value, &it.value_from) {
            (None, Some(from)) => {
                json!({"secretKeyRef": from.secret_key_ref, "configMapKeyRef": from.config_map_key_ref})
            }
            (None, None) if is_sensitive => {
                from_files.push(it.key.as_str());
                json!({"secretKeyRef": {"name": conversion.variables_secret, "key": it.key}})
            }
            _ => Value::Null,
        };
        lists[usize::from(is_env)].push(json!({
            "name": it.key, "value": value, "valueFrom": source,
            "hcl": it.hcl.filter(|hcl| *hcl && !is_env), "sensitive": is_sensitive.then_some(true),
        }));
    }
    if !from_files.is_empty() {
        notes.push(format!(
            "The Secret {} in its namespace needs the keys that were files in {}: {}.",
            conversion.variables_secret,
            non_blank(&spec.secrets_mount_path).unwrap_or("the operator's pod"),
            from_files.join(", ")
        ));
    }
    lists
}

fn notifications(spec: &v1alpha1::Spec, notes: &mut Vec<String>) -> Option<Value> {
    let all = spec.notifications.as_ref()?.iter().map(|it| {
        if it.users.as_ref().is_some_and(|users| !users.is_empty()) {
            notes.push(format!(
                "The users of the notification {} are left out. List their addresses in emailUsers.",
                it.name
            ));
        }
        json!({
            "name": it.name, "type": it.kind, "enabled": it.enabled == Some(true), "url": non_blank(&it.url),
            "token": non_blank(&it.token), "triggers": it.triggers, "emailAddresses": it.recipients,
        })
    });
    Some(all.collect())
}
