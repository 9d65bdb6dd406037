//! What Kubernetes knows of why a pod is not at work.

use furrow_model::pods::{EXECUTOR, Trouble};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, Pod};

/// No retry of the kubelet's mends these.
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];

pub fn words(reason: &Option<String>, message: &Option<String>) -> String {
    Vec::from_iter([reason, message].into_iter().flatten().map(|it| it.trim()).filter(|it| !it.is_empty())).join(": ")
}

fn states(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerState)> {
    let all =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]).flatten().flatten();
    all.filter_map(|it| Some((it.name.as_str(), it.state.as_ref()?)))
}

pub fn is_at_work(pod: &Pod) -> bool {
    states(pod).any(|(name, state)| name == EXECUTOR && state.running.is_some())
}

fn of_pod(pod: &Pod) -> Option<Trouble> {
    let status = pod.status.as_ref()?;
    let has_failed = status.phase.as_deref() == Some("Failed");
    // An eviction says more than the exit code that it has caused.
    if has_failed && status.reason.is_some() {
        return Some(Trouble { reason: words(&status.reason, &status.message), is_final: true });
    }
    let ended = states(pod).find_map(|(name, state)| {
        let it = state.terminated.as_ref().filter(|it| name == EXECUTOR || has_failed && it.exit_code != 0)?;
        let reason =
            format!("The container {name} ended with code {}. {}", it.exit_code, words(&it.reason, &it.message));
        Some(Trouble { reason, is_final: true })
    });
    let waiting = states(pod).find_map(|(_, state)| {
        let it = state.waiting.as_ref().filter(|it| it.message.is_some())?;
        Some(Trouble { reason: words(&it.reason, &it.message), is_final: HOPELESS.contains(&it.reason.as_deref()?) })
    });
    let unplaced = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    ended.or(waiting).or(unplaced.map(|it| Trouble { reason: words(&it.reason, &it.message), is_final: false }))
}

pub fn trouble(job: &Job, pod: Option<&Pod>) -> Option<Trouble> {
    let mut conditions = job.status.iter().flat_map(|it| &it.conditions).flatten();
    let end = conditions.find(|it| ["Failed", "Complete"].contains(&it.type_.as_str()) && it.status == "True");
    let found = pod.and_then(of_pod).map(|it| Trouble { is_final: it.is_final || end.is_some(), ..it });
    found.or(end
        .map(|it| Trouble { reason: format!("Its Job has ended. {}", words(&it.reason, &it.message)), is_final: true }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_what_cannot_mend_is_final() {
        let judge = |status: Value| {
            let pod = serde_json::from_value(json!({"status": status})).unwrap();
            trouble(&Job::default(), Some(&pod)).map(|it| (it.reason, it.is_final))
        };
        let container = |name: &str, state: Value| json!([{"name": name, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0}]);
        let waiting = |reason| json!({"containerStatuses": container(EXECUTOR, json!({"waiting": {"reason": reason, "message": "why"}}))});
        assert_eq!(judge(waiting("ImagePullBackOff")), Some(("ImagePullBackOff: why".into(), false)));
        assert_eq!(judge(waiting("InvalidImageName")), Some(("InvalidImageName: why".into(), true)));
        assert_eq!(judge(json!({"phase": "Failed", "reason": "Evicted"})), Some(("Evicted".into(), true)));
        let prepared = |phase, code| json!({"phase": phase, "initContainerStatuses": container("prepare", json!({"terminated": {"exitCode": code}}))});
        assert_eq!(judge(prepared("Pending", 0)), None);
        assert_eq!(judge(prepared("Failed", 2)), Some(("The container prepare ended with code 2. ".into(), true)));
    }
}
