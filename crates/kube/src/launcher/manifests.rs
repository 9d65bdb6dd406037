//! The Job and the Secret for one job.

use furrow_model::ids::JobId;
use furrow_model::pods::{Launch, Launches};
use serde_json::{Value, json};

use super::Settings;

pub const POOL: &str = "furrow/pool";
pub const JOB: &str = "furrow/job";
const RUN: &str = "furrow/run";

/// The same from every launcher, so that a job never gets two.
pub fn name(job: JobId) -> String {
    format!("furrow-{}", job.uuid().simple())
}

/// Sets those of `defaults` that `object` leaves out.
fn fill(object: &mut Value, defaults: Value) {
    for (key, value) in defaults.as_object().into_iter().flatten() {
        if object[key].is_null() {
            object[key] = value.clone();
        } else if key == "securityContext" && object[key].is_object() {
            fill(&mut object[key], value.clone());
        }
    }
}

pub fn job(settings: &Settings, all: &Launches, launch: &Launch) -> Result<Value, String> {
    let (name, mut pod) = (name(launch.job), all.template.clone());
    let labels = json!({POOL: all.pool, JOB: launch.job, RUN: launch.run, "app.kubernetes.io/managed-by": "furrow"});
    labels.as_object().into_iter().flatten().for_each(|(key, value)| pod["metadata"]["labels"][key] = value.clone());
    // An autoscaler would otherwise move an apply in the middle.
    fill(
        &mut pod["metadata"]["annotations"],
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}),
    );

    let spec = &mut pod["spec"];
    spec["restartPolicy"] = "Never".into();
    // Links to a Service named furrow would be variables such as FURROW_PORT, among Furrow's own.
    fill(
        spec,
        json!({
            "automountServiceAccountToken": false, "enableServiceLinks": false, "terminationGracePeriodSeconds": 3600,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        }),
    );
    let container = &mut spec["containers"][0];
    fill(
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
    container["env"] = env.into();
    Ok(json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels},
        // The server decides what is tried again. The time to live is for when the launcher has gone.
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 3600, "template": pod},
    }))
}

/// It goes with its Job, whose uid is `owner`.
pub fn secret(job: JobId, owner: &str, token: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": owner});
    json!({
        "apiVersion": "v1", "kind": "Secret", "immutable": true, "stringData": {"token": token},
        "metadata": {"name": name(job), "labels": {JOB: job}, "ownerReferences": [owner]},
    })
}
