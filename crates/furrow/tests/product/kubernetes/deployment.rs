//! The compose file and the chart, without containers: their commands and settings run as plain processes.
//!
//! `containers` has the tests that need a container engine.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use furrow_tools::postgres::Postgres;
use rustix::process::Signal;

use crate::support::*;

const CHART: &str = "crates/kube/chart";
const SHARED_TOKEN: &str = "shared-0123456789-0123456789-0123456789";
const MASTER_KEY: &str = "q83vq83vq83vq83vq83vq83vq83vq83vq83vq83vq80=";

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What a container engine would start from the image.
struct Container {
    args: Vec<String>,
    env: BTreeMap<String, String>,
    mounts: Vec<String>,
}

impl Container {
    /// `secrets` has the keys and values of each Secret, by its name.
    fn of_workload(workload: &Value, secrets: &Value) -> Self {
        let container = &workload["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        let mut env = BTreeMap::new();
        for source in each(&container["envFrom"]) {
            let secret = secrets[text(&source["secretRef"]["name"])].as_object().unwrap();
            env.extend(secret.iter().map(|(name, value)| (name.clone(), text(value))));
        }
        for variable in each(&container["env"]) {
            let value = match variable.pointer("/valueFrom/secretKeyRef") {
                Some(from) => &secrets[text(&from["name"])][text(&from["key"])],
                None => &variable["value"],
            };
            env.insert(text(&variable["name"]), text(value));
        }
        let mounts = each(&container["volumeMounts"]).map(|mount| text(&mount["mountPath"])).collect();
        Self { args: each(&container["args"]).map(text).collect(), env, mounts }
    }

    /// Asserts that `furrow` knows each of the container's variables. It would silently ignore a misspelt one.
    async fn assert_is_understood(&self) {
        let mut help = Command::new(FURROW);
        help.args(&self.args).arg("--help");
        let help = Ran::of(help, "").await.exits(0, "").out;
        let words = Vec::from_iter(help.split(|it: char| !it.is_ascii_uppercase() && it != '_'));
        for name in self.env.keys() {
            assert!(words.contains(&name.as_str()), "{:?} does not know {name}", self.args);
        }
    }

    /// Starts the container's command, with the image's folders moved below `root`.
    async fn start(&self, root: &Path, replaced: &[(&str, &str)]) -> Process {
        self.assert_is_understood().await;
        for mount in &self.mounts {
            fs::create_dir_all(root.join(mount.trim_start_matches('/'))).unwrap();
        }
        let mut command = Command::new(FURROW);
        let path = format!("{}:{}", engines().await.bin.display(), std::env::var("PATH").unwrap());
        command.args(&self.args).env_clear().env("PATH", path);
        for line in include_str!("../../../../../Dockerfile").lines().filter_map(|line| line.strip_prefix("ENV ")) {
            let (name, value) = line.split_once('=').unwrap();
            if let Some(folder) = value.strip_prefix('/') {
                assert!(self.mounts.iter().any(|mount| Path::new(value).starts_with(mount)), "{value} is read-only");
                command.env(name, root.join(folder));
            } else {
                command.env(name, value);
            }
        }
        command.envs(&self.env).envs(replaced.iter().copied());
        // Share the tools folder with the other tests, or bubblewrap would be downloaded again.
        Process::start(command.env("FURROW_TOOLS_DIR", tools_dir()), root)
    }
}

/// Starts a server and a shared executor that reaches it over HTTPS, and applies a run.
async fn install_and_apply(server: Container, probes: &[String], executor: Container) {
    let folder = scratch();
    let postgres = Postgres::start(&toolbox(), &folder.path().join("postgres")).await.unwrap();
    let [listen, tls_listen] = ["127.0.0.40", "127.0.0.44"].map(|host| free_address(host).to_string());
    let (url, database) = (format!("http://{listen}"), postgres.url());
    let store = format!("file://{}/store", folder.path().display());
    let (certificate, key) = furrow::serve::tls::self_signed(folder.path(), vec!["127.0.0.44".into()]).unwrap();
    let [certificate, key] = [&certificate, &key].map(|file| file.to_str().unwrap());
    let replaced = [
        ("FURROW_DATABASE_URL", &*database),
        ("FURROW_STORAGE_URL", &*store),
        ("FURROW_PUBLIC_URL", &*url),
        ("FURROW_TLS_LISTEN", &*tls_listen),
        ("FURROW_TLS_CERT", certificate),
        ("FURROW_TLS_KEY", key),
        ("FURROW_LISTEN", &*listen),
    ];
    let mut serving = server.start(&folder.path().join("server"), &replaced).await;
    serving.prints("Furrow is running at").await;
    let client = Client::new(&url, TOKEN);
    for path in probes {
        assert_eq!(client.page(path).await.status, 200, "{path}");
    }

    for name in ["FURROW_MASTER_KEY", "FURROW_DATABASE_URL", "FURROW_ADMIN_TOKEN", "FURROW_TLS_KEY"] {
        assert!(server.env.contains_key(name) && !executor.env.contains_key(name), "{name}");
    }
    let address = format!("https://{tls_listen}");
    let replaced = [("FURROW_ADDRESS", &*address), ("FURROW_CA_FILE", certificate)];
    let mut executing = executor.start(&folder.path().join("executor"), &replaced).await;
    executing.prints("takes jobs from").await;

    client.create("/organizations", json!({"name": ORG})).await;
    let path = folder.path().join("infra");
    let repo = Repo::create(&path, path.display().to_string(), &[("main.tf", ECHO)]);
    let workspace = client.workspace("app", &repo, json!({})).await;
    workspace.apply().await;
    assert_eq!(workspace.outputs().await, json!({"text": "one"}));

    assert!(executing.stop(Signal::TERM).await.success());
    assert!(serving.stop(Signal::TERM).await.success());
    postgres.stop().await;
}

#[tokio::test]
async fn the_compose_file_needs_no_settings_and_keeps_the_servers_secrets_from_the_executor() {
    let home = scratch();
    let mut compose = deployment_tool("docker-compose", home.path()).await;
    // Ignore any .env file that a developer keeps for their own installation.
    compose.args("--file docker-compose.yml --env-file /dev/null config --format json".split(' '));
    let services =
        serde_json::from_str::<Value>(&Ran::of(compose, "").await.exits(0, "").out).unwrap()["services"].take();
    for name in ["server", "executor"] {
        let env = services[name]["environment"].as_object().unwrap().keys().filter(|it| it.starts_with("FURROW_"));
        let (args, env) =
            (each(&services[name]["command"]).map(text).collect(), env.map(|it| (it.clone(), String::new())));
        Container { args, env: env.collect(), mounts: Vec::new() }.assert_is_understood().await;
    }
    for name in ["FURROW_MASTER_KEY", "FURROW_ADMIN_PASSWORD", "FURROW_ADMIN_TOKEN"] {
        assert_eq!(services["server"]["environment"][name], "", "{name} has a default");
    }
    assert!(each(&services["executor"]["volumes"]).all(|volume| text(&volume["source"]).starts_with("executor")));
    assert_eq!(services["postgres"]["networks"], json!({"database": null}));
    assert_eq!(services["executor"]["networks"], json!({"default": null}));
    assert_eq!(services["server"]["ports"][0]["host_ip"], "127.0.0.1");
}

#[tokio::test]
async fn the_chart_suits_a_restricted_namespace_and_its_pods_apply_a_run() {
    let home = scratch();
    let values = json!({
        "image": {"repository": "furrow", "pullSecrets": ["pull"]},
        "server": {
            "publicUrl": "https://furrow.example.com", "storageUrl": "s3://bucket/furrow", "existingSecret": "server",
            "env": {"FURROW_CACHE_SIZE": 5_000_000_000_u64},
        },
        "ingress": {"enabled": true, "tlsSecret": "certificate"},
        "executor": {"enabled": true, "existingSecret": "pool"},
        "launcher": {"enabled": true, "existingSecret": "pool", "namespace": "jobs"},
        "operator": {"enabled": true},
    });
    let helm = async |words: &str| {
        let mut helm = deployment_tool("helm", home.path()).await;
        helm.args(words.split(' ')).args([CHART, "--values", "-"]);
        Ran::of(helm, &values.to_string()).await
    };
    helm("lint --strict").await.exits(0, "0 chart(s) failed");
    let mut example = deployment_tool("helm", home.path()).await;
    example.args(["template", CHART, "--values", &format!("{CHART}/values-production.yaml")]);
    let example = Ran::of(example, "").await.exits(0, "kind: StatefulSet").out;
    let elsewhere = "template furrow --set server.enabled=false,ingress.enabled=false,address=https://a.example.com";
    assert_lacks(&helm(elsewhere).await.exits(0, "").out, "furrow-ca");
    for (mistake, cause) in [
        ("image.repository=", "Set image.repository"),
        ("server.publicUrl=furrow.example.com", "Set server.publicUrl"),
        ("server.storageUrl=file:///data", "neither shared nor kept"),
        ("server.existingSecret=", "a Secret with FURROW_DATABASE_URL and FURROW_MASTER_KEY"),
        ("server.env.FURROW_MASTER_KEY=key", "Put it in the Secret server"),
        ("server.env.FURROW_LOCAL_SLOTS=1", "which the chart sets"),
        ("server.enabled=false,ingress.enabled=false", "Set address"),
        ("executor.existingSecret=server", "a Secret of its own"),
        ("launcher.namespace=", "could mount the Secret with the master key"),
    ] {
        helm(&format!("template furrow --set {mistake}")).await.exits(1, cause);
    }
    let manifests = helm("template furrow").await.exits(0, "").out;

    let cluster = Cluster::start().await;
    let kubectl = async |words: &str, input: &str| cluster.kubectl(&Vec::from_iter(words.split(' ')), input).await;
    kubectl("create namespace jobs", "").await.exits(0, "");
    // `enforce` checks only pods, and none is created here. `warn` applies the same rules to pod templates.
    kubectl("label namespace default pod-security.kubernetes.io/warn=restricted", "").await.exits(0, "");
    let careless = "create deployment careless --image=furrow --dry-run=server --warnings-as-errors";
    until("the level to hold", async || kubectl(careless, "").await.text.contains("PodSecurity").then_some(())).await;
    kubectl("apply --warnings-as-errors -f -", &manifests).await.exits(0, "");
    kubectl("apply --dry-run=server --warnings-as-errors -f -", &example).await.exits(0, "");
    for (namespace, answer) in [("jobs", "yes"), ("default", "no")] {
        let question =
            format!("auth can-i create jobs -n {namespace} --as system:serviceaccount:default:furrow-launcher");
        assert_eq!(kubectl(&question, "").await.out.trim(), answer);
    }
    let server = cluster.get("deployment/furrow-server").await;
    let executor = cluster.get("statefulset/furrow-executor").await;
    let launcher = cluster.get("deployment/furrow-launcher").await;
    let service = cluster.get("service/furrow").await;
    drop(cluster);

    let [pod, executor_pod, launcher_pod] = [&server, &executor, &launcher].map(|it| &it["spec"]["template"]);
    let tokens = [pod, executor_pod, launcher_pod].map(|it| it["spec"]["automountServiceAccountToken"].as_bool());
    assert_eq!(tokens, [Some(false), Some(false), Some(true)]);
    assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
    let address = format!("https://furrow.default.svc.cluster.local:{}", service["spec"]["ports"][1]["port"]);
    let [executor, launcher] = [&executor, &launcher].map(|workload| {
        let container = Container::of_workload(workload, &json!({"pool": {"FURROW_EXECUTOR_TOKEN": SHARED_TOKEN}}));
        assert_eq!(container.env["FURROW_ADDRESS"], address);
        assert!(container.mounts.iter().any(|mount| container.env["FURROW_CA_FILE"].starts_with(mount)));
        let volume = &workload["spec"]["template"]["spec"]["volumes"][0];
        assert_eq!(volume["secret"]["items"], json!([{"key": "ca.crt", "path": "ca.crt"}]));
        container
    });
    launcher.assert_is_understood().await;

    let probe = |kind: &str| text(&pod["spec"]["containers"][0][kind]["httpGet"]["path"]);
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(probe);
    let secrets = json!({"server": {
        "FURROW_DATABASE_URL": "postgres://postgres/furrow", "FURROW_MASTER_KEY": MASTER_KEY,
        "FURROW_ADMIN_PASSWORD": PASSWORD, "FURROW_ADMIN_TOKEN": TOKEN,
        "FURROW_SHARED_EXECUTOR_TOKEN": SHARED_TOKEN,
    }});
    let server = Container::of_workload(&server, &secrets);
    assert_eq!(server.env["FURROW_LOCAL_SLOTS"], "0");
    install_and_apply(server, &probes, executor).await;
}
