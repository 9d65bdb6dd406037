//! Furrow's Kubernetes components: the operator, and the launcher that runs executors as Jobs.

pub mod launcher;
pub mod operator;

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("Kubernetes says: {}", status.message),
        error => format!("Kubernetes cannot be reached: {error}"),
    }
}
