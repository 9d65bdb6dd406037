//! The compose file and the chart. No container runs here, so their commands and settings run as plain processes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use furrow_tools::postgres::Postgres;
use rustix::process::Signal;
use url::Url;

use crate::support::*;

const CHART: &str = "crates/kube/chart";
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
    fn of_service(service: &Value) -> Self {
        assert_eq!(service["read_only"], true);
        let env = service["environment"].as_object().unwrap();
        Self {
            args: each(&service["command"]).map(text).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
            mounts: each(&service["volumes"]).map(|volume| text(&volume["target"])).collect(),
        }
    }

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
        let tools = std::env::var_os("FURROW_TOOLS_DIR").map_or_else(furrow_tools::default_tools_dir, Into::into);
        Process::start(command.env("FURROW_TOOLS_DIR", tools), root)
    }
}

/// Goes through a first start: the server, then a pool's token, then an executor with it, and then a run.
async fn install_and_apply(server: Container, probes: &[String], executor: impl AsyncFnOnce(&str) -> Container) {
    let folder = scratch();
    let postgres = Postgres::start(&toolbox(), &folder.path().join("postgres")).await.unwrap();
    let address = free_address("127.0.0.40");
    let (listen, url, database) = (address.to_string(), format!("http://{address}"), postgres.url());
    let store = format!("file://{}/store", folder.path().display());
    let addresses =
        [("FURROW_DATABASE_URL", &*database), ("FURROW_STORAGE_URL", &*store), ("FURROW_PUBLIC_URL", &*url)];
    let mut addresses = Vec::from_iter(addresses.into_iter().filter(|(name, _)| server.env.contains_key(*name)));
    addresses.push(("FURROW_LISTEN", &*listen));
    let mut serving = server.start(&folder.path().join("server"), &addresses).await;
    serving.prints("Furrow is running at").await;
    let client = Client::new(&url, TOKEN);
    for path in probes {
        assert_eq!(client.page(path).await.status, 200, "{path}");
    }

    client.create("/organizations", json!({"name": ORG})).await;
    let pool = client.create(&format!("/organizations/{ORG}/agent-pools"), json!({"name": "main"})).await;
    let token = client.send("POST", &format!("/agent-pools/{pool}/authentication-tokens"), json!({})).await;
    let executor = executor(&token.attribute("token")).await;
    for name in ["FURROW_MASTER_KEY", "FURROW_DATABASE_URL", "FURROW_ADMIN_PASSWORD", "FURROW_ADMIN_TOKEN"] {
        assert!(server.env.contains_key(name) && !executor.env.contains_key(name), "{name}");
    }
    let mut executing = executor.start(&folder.path().join("executor"), &[("FURROW_ADDRESS", &*url)]).await;
    executing.prints("takes jobs from").await;

    let path = folder.path().join("infra");
    let repo = Repo::create(&path, path.display().to_string(), &[("main.tf", ECHO)]);
    let workspace = client.workspace("app", &repo, json!({"execution-mode": "agent", "agent-pool-id": pool})).await;
    workspace.apply().await;
    assert_eq!(workspace.outputs().await, json!({"text": "one"}));

    assert!(executing.stop(Signal::TERM).await.success());
    assert!(serving.stop(Signal::TERM).await.success());
    postgres.stop().await;
}

#[tokio::test]
async fn the_compose_file_has_no_default_secrets_and_its_services_apply_a_run() {
    let home = scratch();
    let config = async |env: &[(&str, &str)]| {
        let mut compose = deployment_tool("docker-compose", home.path()).await;
        // Ignore any .env file that a developer keeps for their own installation.
        let words = "--file docker-compose.yml --env-file /dev/null config --format json";
        compose.args(words.split(' ')).envs(env.iter().copied());
        Ran::of(compose, "").await
    };
    let secrets =
        [("POSTGRES_PASSWORD", "c0ffee"), ("FURROW_MASTER_KEY", MASTER_KEY), ("FURROW_ADMIN_PASSWORD", PASSWORD)];
    for (missing, _) in secrets {
        let others = Vec::from_iter(secrets.into_iter().filter(|(name, _)| *name != missing));
        config(&others).await.exits(1, &format!("{missing} is missing a value: put it in .env, made with openssl"));
    }
    let services = async |more: (&str, &str)| {
        let accepted = config(&[secrets[0], secrets[1], secrets[2], more]).await.exits(0, "");
        serde_json::from_str::<Value>(&accepted.out).unwrap()["services"].take()
    };

    let first = services(("FURROW_ADMIN_TOKEN", TOKEN)).await;
    let server = Container::of_service(&first["server"]);
    assert_eq!(server.env["FURROW_DATABASE_URL"], "postgres://furrow:c0ffee@postgres/furrow");
    assert_eq!(first["postgres"]["environment"], json!({"POSTGRES_USER": "furrow", "POSTGRES_PASSWORD": "c0ffee"}));
    assert_eq!(first["postgres"]["networks"], json!({"database": null}));
    assert_eq!(first["executor"]["networks"], json!({"default": null}));
    assert_eq!(first["executor"]["environment"]["FURROW_ADDRESS"], "http://server:8080");
    assert_eq!(first["server"]["ports"][0]["host_ip"], "127.0.0.1");
    let check = Url::parse(&text(each(&first["server"]["healthcheck"]["test"]).last().unwrap())).unwrap();
    let executor =
        async |token: &str| Container::of_service(&services(("FURROW_EXECUTOR_TOKEN", token)).await["executor"]);
    install_and_apply(server, &[check.path().to_owned()], executor).await;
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
    let address = format!("http://furrow.default.svc.cluster.local:{}", service["spec"]["ports"][0]["port"]);
    let in_pool = |workload: &Value, token: &str| {
        let container = Container::of_workload(workload, &json!({"pool": {"FURROW_EXECUTOR_TOKEN": token}}));
        assert_eq!(container.env["FURROW_ADDRESS"], address);
        container
    };
    in_pool(&launcher, "token").assert_is_understood().await;

    let probe = |kind: &str| text(&pod["spec"]["containers"][0][kind]["httpGet"]["path"]);
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(probe);
    let secrets = json!({"server": {
        "FURROW_DATABASE_URL": "postgres://postgres/furrow", "FURROW_MASTER_KEY": MASTER_KEY,
        "FURROW_ADMIN_PASSWORD": PASSWORD, "FURROW_ADMIN_TOKEN": TOKEN,
    }});
    let server = Container::of_workload(&server, &secrets);
    assert_eq!(server.env["FURROW_LOCAL_SLOTS"], "0");
    install_and_apply(server, &probes, async |token: &str| in_pool(&executor, token)).await;
}
