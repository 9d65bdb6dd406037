//! A real kube-apiserver and etcd on loopback. There is no kubelet and no controller, so no pod is made or run.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::services::free_address;
use super::{Process, Ran, Reply, Value, json, scratch, toolbox, until};

const ADMIN: &str = "cluster-admin-token";

pub struct Cluster {
    bin: PathBuf,
    address: SocketAddr,
    /// The API server stops first, or it would wait for etcd.
    _processes: [Process; 2],
    home: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        let (bin, home) = (furrow_tools::testing::kubernetes(&toolbox()).await.unwrap(), scratch());
        let [address, clients, peers] = ["127.0.0.10", "127.0.0.11", "127.0.0.12"].map(free_address);
        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(home.path().join("accounts.key"), key.serialize_pem()).unwrap();
        fs::write(home.path().join("accounts.pub"), key.public_key_pem()).unwrap();
        fs::write(home.path().join("tokens"), format!("{ADMIN},admin,1,system:masters\n")).unwrap();
        let start = |program: &str, flags: String| {
            let mut command = Command::new(bin.join(program));
            Process::start(command.args(flags.split(' ')).env_clear().current_dir(home.path()), home.path())
        };
        let etcd = format!(
            "--data-dir=etcd --listen-client-urls=http://{clients} --advertise-client-urls=http://{clients} \
             --listen-peer-urls=http://{peers} --initial-advertise-peer-urls=http://{peers} --initial-cluster=default=http://{peers}"
        );
        let (ip, port) = (address.ip(), address.port());
        let server = format!(
            "--etcd-servers=http://{clients} --bind-address={ip} --advertise-address={ip} --secure-port={port} --cert-dir=certs \
             --endpoint-reconciler-type=none --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://{address} --disable-admission-plugins=ServiceAccount"
        );
        let (etcd, server) = (start("etcd", etcd), start("kube-apiserver", server));
        let cluster = Self { bin, address, _processes: [server, etcd], home };
        cluster.kubeconfig("admin", ADMIN);
        until("its port", async || tokio::net::TcpStream::connect(address).await.ok()).await;
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            until(path, async || (cluster.kubectl(&["get", "--raw", path], "").await.code == 0).then_some(())).await;
        }
        cluster
    }

    fn kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let (file, authority) = (self.home.path().join(name), self.home.path().join("certs/apiserver.crt"));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": format!("https://{}", self.address), "certificate-authority": authority}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "default"}}],
        });
        fs::write(&file, config.to_string()).unwrap();
        file
    }

    /// Returns a value for `KUBECONFIG` that has the rights of a service account in the namespace `default`.
    pub async fn account(&self, name: &str) -> PathBuf {
        self.kubeconfig(name, self.kubectl(&["create", "token", name], "").await.exits(0, "").out.trim())
    }

    pub async fn kubectl(&self, words: &[&str], input: &str) -> Ran {
        let mut command = Command::new(self.bin.join("kubectl"));
        command.args(words).env_clear().env("HOME", self.home.path()).env("KUBECONFIG", self.home.path().join("admin"));
        Ran::of(command, input).await
    }

    pub async fn apply(&self, manifests: &str) {
        self.kubectl(&["apply", "-f", "-"], manifests).await.exits(0, "");
    }

    /// Returns the object `KIND/NAME`, or the list of a `KIND`. Returns null if there is no such object.
    pub async fn get(&self, what: &str) -> Value {
        let found = self.kubectl(&["get", what, "-o", "json", "--ignore-not-found"], "").await.exits(0, "");
        serde_json::from_str(&found.out).unwrap_or_default()
    }

    /// Reads a path of the API. This starts no kubectl, so it is cheap enough for polling.
    pub async fn read(&self, path: &str) -> Value {
        let authorities =
            reqwest::Certificate::from_pem_bundle(&fs::read(self.home.path().join("certs/apiserver.crt")).unwrap());
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(authorities.unwrap()).build().unwrap();
        let reply = Reply::to(http.get(format!("https://{}{path}", self.address)).bearer_auth(ADMIN)).await;
        if reply.status == 404 { Value::Null } else { reply.json() }
    }
}

/// Prepares `helm`, `docker-compose`, `actionlint` or `mdbook` to run in the repository's root.
pub async fn deployment_tool(program: &str, home: &std::path::Path) -> Command {
    let mut command = Command::new(furrow_tools::testing::deployment(&toolbox()).await.unwrap().join(program));
    command.env_clear().env("HOME", home).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    command
}
