//! Builds the Kubernetes Job and Secret for one of Furrow's jobs.

use furrow_model::ids::JobId;
use furrow_model::protocol::pods::{Launch, Launches};
use serde_json::{Value, json};

use super::Settings;

pub const POOL: &str = "furrow/pool";
pub const JOB: &str = "furrow/job";
const RUN: &str = "furrow/run";
const CA_VOLUME: &str = "furrow-ca";
const CA_FOLDER: &str = "/etc/furrow/ca";
const CA_KEY: &str = "ca.crt";

/// Returns the name of the Job and its Secret. Every launcher derives the same name, so a job never gets two Jobs.
pub fn name(job: JobId) -> String {
    format!("furrow-{}", job.uuid().simple())
}

/// Sets each field of `defaults` that is missing from `object`. A `securityContext` is merged field by field.
fn fill_defaults(object: &mut Value, defaults: Value) {
    for (key, value) in defaults.as_object().into_iter().flatten() {
        if object[key].is_null() {
            object[key] = value.clone();
        } else if key == "securityContext" && object[key].is_object() {
            fill_defaults(&mut object[key], value.clone());
        }
    }
}

fn append(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

pub fn job(settings: &Settings, all: &Launches, launch: &Launch) -> Result<Value, String> {
    let (name, mut pod) = (name(launch.job), all.template.clone());
    let labels = json!({POOL: all.pool, JOB: launch.job, RUN: launch.run, "app.kubernetes.io/managed-by": "furrow"});
    labels.as_object().into_iter().flatten().for_each(|(key, value)| pod["metadata"]["labels"][key] = value.clone());
    // Without these annotations, an autoscaler could evict the pod in the middle of an apply.
    fill_defaults(
        &mut pod["metadata"]["annotations"],
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}),
    );

    let spec = &mut pod["spec"];
    spec["restartPolicy"] = "Never".into();
    // Service links are off, because a Service named furrow would add variables such as FURROW_PORT to Furrow's own.
    fill_defaults(
        spec,
        json!({
            "automountServiceAccountToken": false, "enableServiceLinks": false, "terminationGracePeriodSeconds": 3600,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        }),
    );
    let container = &mut spec["containers"][0];
    fill_defaults(
        container,
        json!({
            "image": settings.image, "args": ["executor"], "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }),
    );
    if container["image"].is_null() {
        return Err("The pod template names no image, and the launcher has no --image.".into());
    }
    let mut env = container["env"].as_array().cloned().unwrap_or_default();
    env.retain(|it| it["name"] != "FURROW_EXECUTOR_TOKEN" && it["name"] != "FURROW_ONCE");
    let ours = [
        json!({"name": "FURROW_EXECUTOR_TOKEN", "valueFrom": {"secretKeyRef": {"name": name, "key": "token"}}}),
        json!({"name": "FURROW_ONCE", "value": "true"}),
        json!({"name": "FURROW_ADDRESS", "value": settings.address}),
    ];
    env.extend(Vec::from_iter(ours.into_iter().filter(|ours| env.iter().all(|it| it["name"] != ours["name"]))));
    let has_own_ca = env.iter().any(|it| it["name"] == "FURROW_CA_FILE");
    container["env"] = env.into();
    if settings.ca_certificate.is_some() && !has_own_ca {
        append(&mut container["env"], json!({"name": "FURROW_CA_FILE", "value": format!("{CA_FOLDER}/{CA_KEY}")}));
        append(&mut container["volumeMounts"], json!({"name": CA_VOLUME, "mountPath": CA_FOLDER, "readOnly": true}));
        let secret = json!({"secretName": name, "items": [{"key": CA_KEY, "path": CA_KEY}]});
        append(&mut spec["volumes"], json!({"name": CA_VOLUME, "secret": secret}));
    }
    Ok(json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels},
        // Kubernetes must not retry, since the server decides that. The TTL cleans up if the launcher is gone.
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 3600, "template": pod},
    }))
}

/// Builds the Secret with the job's token. `owner` is the Job's uid, so that the Secret is deleted with the Job.
pub fn secret(settings: &Settings, job: JobId, owner: &str, token: &str) -> Value {
    let mut data = json!({"token": token});
    if let Some(certificate) = &settings.ca_certificate {
        data[CA_KEY] = certificate.as_str().into();
    }
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": owner});
    json!({
        "apiVersion": "v1", "kind": "Secret", "immutable": true, "stringData": data,
        "metadata": {"name": name(job), "labels": {JOB: job}, "ownerReferences": [owner]},
    })
}
