//! What runs against Kubernetes: the operator, and the launcher of Job executors.

pub mod launcher;
pub mod operator;

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("Kubernetes says: {}", status.message),
        error => format!("Kubernetes cannot be reached: {error}"),
    }
}
