//! A cluster and a server, for operators that have exactly the rights which the chart gives.

use std::path::PathBuf;

use base64::prelude::*;

use crate::support::*;

const RULES: &str = include_str!("../../../../kube/chart/files/operator-rules.yaml");

pub struct Scene {
    pub cluster: Cluster,
    pub server: Server,
    kubeconfig: PathBuf,
}

pub fn secret(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}).to_string()
}

impl Scene {
    pub async fn start() -> Self {
        let (cluster, server) = tokio::join!(Cluster::start(), Server::start());
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1\nmetadata: {name: operator}";
        let rules = RULES.replace("\nwatched:", "\nrules:").replace("\nown:", "");
        let manifests = [
            "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: operator}".to_owned(),
            format!("{rbac}\nkind: Role\n{rules}"),
            format!(
                "{rbac}\nkind: RoleBinding\nroleRef: {{kind: Role, name: operator}}\nsubjects: [{{kind: ServiceAccount, name: operator}}]"
            ),
            format!("# As `echo` leaves it.\n{}", secret("furrow-token", json!({"token": format!("{TOKEN}\n")}))),
        ];
        cluster.apply(&manifests.join("\n---\n")).await;
        let kubeconfig = cluster.account("operator").await;
        Self { cluster, server, kubeconfig }
    }

    pub async fn define_resources(&self) {
        self.cluster.apply(&self.server.furrow_with(&[], &["operator", "crds"], "").await.exits(0, "").out).await;
        self.kubectl("wait --for=condition=Established --timeout=100s crd --all").await;
    }

    pub fn launch(&self) -> Launch {
        let launch =
            self.server.launch.clone().env("KUBECONFIG", &self.kubeconfig).env("FURROW_ADDRESS", &self.server.url);
        // The operator must bypass a proxy when NO_PROXY exempts the cluster.
        let launch = launch.env("HTTPS_PROXY", &self.server.url).env("NO_PROXY", "127.0.0.0/8");
        launch.env("FURROW_NAMESPACE", "default").env("FURROW_SYNC_INTERVAL", "3s").env("FURROW_LEADER_TIMEOUT", "6s")
    }

    pub async fn operator(&self, says: &str) -> Process {
        let mut operator = self.launch().spawn("operator");
        operator.prints(says).await;
        operator
    }

    pub async fn kubectl(&self, words: &str) -> String {
        self.cluster.kubectl(&Vec::from_iter(words.split(' ')), "").await.exits(0, "").out
    }

    pub async fn change(&self, what: &str, spec: Value) {
        self.cluster
            .kubectl(&["patch", what, "--type=merge", "-p", &json!({"spec": spec}).to_string()], "")
            .await
            .exits(0, "");
    }

    /// Removes fields from the status, as if the operator had died before it recorded an answer from the server.
    pub async fn forget(&self, what: &str, status: Value) {
        let patch = json!({"status": status}).to_string();
        self.cluster
            .kubectl(&["patch", what, "--subresource=status", "--type=merge", "-p", &patch], "")
            .await
            .exits(0, "");
    }

    /// Waits for the present generation to have this reason and these words, and returns the status.
    pub async fn reaches(&self, what: &str, reason: &str, words: &str) -> Value {
        until(&format!("{what} to be {reason}: {words}"), async || {
            let mut it = self.cluster.read(&path(what)).await;
            let ready = &it["status"]["conditions"][0];
            let fits = ready["reason"] == reason && ready["message"].as_str()?.contains(words);
            (fits && ready["observedGeneration"] == it["metadata"]["generation"]).then(|| it["status"].take())
        })
        .await
    }

    pub async fn goes(&self, what: &str) {
        until(&format!("{what} to go"), async || self.cluster.read(&path(what)).await.is_null().then_some(())).await;
    }

    /// Returns the data of the ConfigMap and of the Secret.
    pub async fn outputs(&self, name: &str) -> [Value; 2] {
        let data = async |kind: &str| {
            self.cluster.read(&format!("/api/v1/namespaces/default/{kind}/{name}")).await["data"].take()
        };
        let (plain, mut sensitive) = (data("configmaps").await, data("secrets").await);
        for value in sensitive.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            *value = String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap().into();
        }
        [plain, sensitive]
    }

    pub async fn run_count(&self, workspace: &Workspace) -> usize {
        self.server.list(&workspace.path("/runs")).await.len()
    }
}

fn path(what: &str) -> String {
    format!("/apis/app.terraform.io/v1alpha2/namespaces/default/{}", what.replacen('/', "s/", 1))
}
