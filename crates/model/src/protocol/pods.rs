//! A pool's pod template, and the messages between a launcher and the server.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_saphyr::UserMessageFormatter;

use crate::ids::{JobId, PoolId, RunId};

/// The name of the container that runs the executor.
pub const EXECUTOR: &str = "executor";
const MAX_TEMPLATE_BYTES: usize = 64 << 10;

/// A launcher's request for the jobs that need a pod.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchRequest {
    /// The jobs that the launcher already knows. The server answers at once if any other job is waiting.
    pub known: Vec<JobId>,
    /// How long the server may wait before it answers.
    pub patience_seconds: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launches {
    pub pool: PoolId,
    /// The pool's pod template, as [`read_template`] returns it.
    pub template: Value,
    pub jobs: Vec<Launch>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub job: JobId,
    pub run: RunId,
    /// A single-use token for claiming this job. It is `None` once the job has been claimed.
    pub token: Option<String>,
}

/// What is wrong with a job's pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodProblem {
    pub reason: String,
    /// Whether the pod will never take the job.
    pub is_final: bool,
}

fn is_list_of_objects(list: &Value) -> bool {
    list.is_null() || list.as_array().is_some_and(|all| all.iter().all(Value::is_object))
}

/// Reads a pod template, and returns its `metadata` and `spec` with the executor's container first. Kubernetes
/// validates the rest when a Job is created.
pub fn read_template(text: &str) -> Result<Value, String> {
    if text.len() > MAX_TEMPLATE_BYTES {
        return Err("A pod template has at most 64 KB.".into());
    }
    // Read a number with a leading zero as octal, as kubectl does for a file mode such as 0400.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let read = serde_saphyr::from_str_multiple_with_options(text.trim_start_matches('\u{feff}'), options);
    let mut documents: Vec<Value> = read.map_err(|error| {
        format!(
            "The pod template is not YAML: {}",
            error.without_snippet().render_with_formatter(&UserMessageFormatter)
        )
    })?;
    documents.retain(|it| !it.is_null());
    let read = documents.pop().unwrap_or(json!({}));
    if !documents.is_empty() {
        return Err("A pod template is one document.".into());
    }
    let mut pod = if read["kind"] == "PodTemplate" { read["template"].clone() } else { read };
    let is_known = |(key, value): (&String, &Value)| match key.as_str() {
        "metadata" | "spec" => value.is_object() || value.is_null(),
        "kind" => value == "Pod",
        key => key == "apiVersion" || key == "status",
    };
    let rule = "A pod template has only metadata and spec, as a Pod has them";
    if let Some((key, _)) = pod.as_object().ok_or(format!("{rule}."))?.iter().find(|&field| !is_known(field)) {
        return Err(format!("{rule}. Its {key:?} does not fit."));
    }
    let (mut metadata, mut spec) = (pod["metadata"].take(), pod["spec"].take());
    let (labels, annotations, containers) =
        (metadata["labels"].take(), metadata["annotations"].take(), spec["containers"].take());
    if [&labels, &annotations].iter().any(|it| !it.is_object() && !it.is_null()) {
        return Err("The labels and the annotations are maps.".into());
    } else if !is_list_of_objects(&containers)
        || containers.as_array().into_iter().flatten().any(|it| !is_list_of_objects(&it["env"]))
    {
        return Err("The containers, and the env of each, are lists whose items begin with a dash.".into());
    }
    let mut containers = containers.as_array().cloned().filter(|all| !all.is_empty()).unwrap_or(vec![json!({})]);
    let place = containers.iter().position(|it| it["name"] == EXECUTOR).or((containers.len() == 1).then_some(0));
    containers.swap(0, place.ok_or(format!("Of several containers, one must be named {EXECUTOR}."))?);
    containers[0]["name"] = EXECUTOR.into();
    spec["containers"] = containers.into();
    Ok(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_template_is_read_however_it_is_saved_or_wrapped() {
        let text = "spec:\n  containers:\n  - name: proxy\n  - name: executor\n    image: own\n";
        let wanted = read_template(text).unwrap();
        assert_eq!(wanted["spec"]["containers"][0], json!({"name": "executor", "image": "own"}));
        for same in [
            format!("\u{feff}\r\n---\r\n{}\r\n", text.replace('\n', "  \r\n")),
            format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: unused}}\n{text}"),
            format!("{text}status: {{}}\n---\n"),
            format!("kind: PodTemplate\ntemplate:\n  {}", text.replace('\n', "\n  ")),
        ] {
            assert_eq!(read_template(&same).as_ref(), Ok(&wanted), "{same}");
        }
        let modes = read_template("spec: {volumes: [{secret: {defaultMode: 0400}}], priority: 0}").unwrap();
        assert_eq!([&modes["spec"]["volumes"][0]["secret"]["defaultMode"], &modes["spec"]["priority"]], [256, 0]);
        for empty in ["", " \r\n", "# none\n"] {
            assert_eq!(read_template(empty).unwrap()["spec"], json!({"containers": [{"name": "executor"}]}));
        }
        for (text, words) in [
            ("containers: []", "\"containers\" does not fit"),
            ("spec: {}\n---\nspec: {}", "one document"),
            ("kind: Job\nspec: {}", "only metadata and spec"),
            ("spec: {containers: [{name: a}, {name: b}]}", "named executor"),
            ("spec: {containers: [{env: {A: b}}]}", "are lists"),
            ("spec: [", "not YAML"),
        ] {
            assert!(read_template(text).unwrap_err().contains(words), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_has_an_executor(text in r"((spec|metadata|containers|labels|env): (\{|\[\{?)?){0,4}[a1]?[\]}]{0,5}") {
            if let Ok(pod) = read_template(&text) {
                prop_assert_eq!(&pod["spec"]["containers"][0]["name"], EXECUTOR);
            }
        }
    }
}
