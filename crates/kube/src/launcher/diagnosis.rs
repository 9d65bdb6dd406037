//! Reads from the status of a Job and its pod why the executor is not running.

use furrow_model::protocol::pods::{EXECUTOR, PodProblem};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, Pod};

/// The reasons for a waiting container that no retry by the kubelet can fix.
const FATAL_REASONS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];

pub fn join_reason(reason: &Option<String>, message: &Option<String>) -> String {
    Vec::from_iter([reason, message].into_iter().flatten().map(|it| it.trim()).filter(|it| !it.is_empty())).join(": ")
}

fn states(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerState)> {
    let all =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]).flatten().flatten();
    all.filter_map(|it| Some((it.name.as_str(), it.state.as_ref()?)))
}

pub fn is_executor_running(pod: &Pod) -> bool {
    states(pod).any(|(name, state)| name == EXECUTOR && state.running.is_some())
}

fn diagnose_pod(pod: &Pod) -> Option<PodProblem> {
    let status = pod.status.as_ref()?;
    let has_failed = status.phase.as_deref() == Some("Failed");
    // Prefer the pod's own reason, such as an eviction, to the exit code that it caused.
    if has_failed && status.reason.is_some() {
        return Some(PodProblem { reason: join_reason(&status.reason, &status.message), is_final: true });
    }
    let ended = states(pod).find_map(|(name, state)| {
        let it = state.terminated.as_ref().filter(|it| name == EXECUTOR || has_failed && it.exit_code != 0)?;
        let reason =
            format!("The container {name} ended with code {}. {}", it.exit_code, join_reason(&it.reason, &it.message));
        Some(PodProblem { reason, is_final: true })
    });
    let waiting = states(pod).find_map(|(_, state)| {
        let it = state.waiting.as_ref().filter(|it| it.message.is_some())?;
        Some(PodProblem {
            reason: join_reason(&it.reason, &it.message),
            is_final: FATAL_REASONS.contains(&it.reason.as_deref()?),
        })
    });
    let unscheduled = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    ended
        .or(waiting)
        .or(unscheduled.map(|it| PodProblem { reason: join_reason(&it.reason, &it.message), is_final: false }))
}

pub fn diagnose(job: &Job, pod: Option<&Pod>) -> Option<PodProblem> {
    let mut conditions = job.status.iter().flat_map(|it| &it.conditions).flatten();
    let end = conditions.find(|it| ["Failed", "Complete"].contains(&it.type_.as_str()) && it.status == "True");
    let found = pod.and_then(diagnose_pod).map(|it| PodProblem { is_final: it.is_final || end.is_some(), ..it });
    found.or(end.map(|it| PodProblem {
        reason: format!("Its Job has ended. {}", join_reason(&it.reason, &it.message)),
        is_final: true,
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_unrecoverable_problems_are_final() {
        let diagnose_status = |status: Value| {
            let pod = serde_json::from_value(json!({"status": status})).unwrap();
            diagnose(&Job::default(), Some(&pod)).map(|it| (it.reason, it.is_final))
        };
        let container = |name: &str, state: Value| json!([{"name": name, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0}]);
        let waiting = |reason| json!({"containerStatuses": container(EXECUTOR, json!({"waiting": {"reason": reason, "message": "why"}}))});
        assert_eq!(diagnose_status(waiting("ImagePullBackOff")), Some(("ImagePullBackOff: why".into(), false)));
        assert_eq!(diagnose_status(waiting("InvalidImageName")), Some(("InvalidImageName: why".into(), true)));
        assert_eq!(diagnose_status(json!({"phase": "Failed", "reason": "Evicted"})), Some(("Evicted".into(), true)));
        let prepared = |phase, code| json!({"phase": phase, "initContainerStatuses": container("prepare", json!({"terminated": {"exitCode": code}}))});
        assert_eq!(diagnose_status(prepared("Pending", 0)), None);
        assert_eq!(
            diagnose_status(prepared("Failed", 2)),
            Some(("The container prepare ended with code 2. ".into(), true))
        );
    }
}
