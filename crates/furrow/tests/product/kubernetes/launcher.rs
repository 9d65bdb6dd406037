//! The test plays the Job controller and the kubelet: it makes pods, writes their status, and runs their command.

use base64::prelude::*;
use rustix::process::Signal;

use crate::support::*;

const TEMPLATE: &str = "metadata:\r\n  labels: {team: a}\r\nspec:\r\n  securityContext: {fsGroup: 1}\r\n  containers:\r\n  - env: [{name: FURROW_NAME, value: own}]\r\n";

async fn job_of(cluster: &Cluster, run: &Run, not: &Value) -> Value {
    let is_it = |job: &&Value| {
        job["metadata"]["labels"]["furrow/run"] == run.id && job["metadata"]["name"] != not["metadata"]["name"]
    };
    until("its Job", async || cluster.get("jobs").await["items"].as_array()?.iter().find(is_it).cloned()).await
}

fn name(job: &Value) -> &str {
    job["metadata"]["name"].as_str().unwrap()
}

/// Returns the job's container as the kubelet would start it.
async fn container(server: &Server, cluster: &Cluster, job: &Value) -> Launch {
    let secret = until("its Secret", async || {
        Some(cluster.get(&format!("secret/{}", name(job))).await).filter(Value::is_object)
    })
    .await;
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
    let it = &job["spec"]["template"]["spec"]["containers"][0];
    assert_eq!((&it["args"], &it["image"]), (&json!(["executor"]), &json!("furrow:test")));
    let launch = server.launch.clone().env("FURROW_WORK_DIR", server.path(name(job)));
    let launch = it["env"].as_array().unwrap().iter().fold(launch, |launch, variable| {
        let stored = variable["valueFrom"]["secretKeyRef"]["key"].as_str().and_then(|key| secret["data"][key].as_str());
        let stored = stored.map(|text| String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap());
        launch.env(variable["name"].as_str().unwrap(), stored.as_deref().or(variable["value"].as_str()).unwrap())
    });
    // The launcher's certificate for the server is mounted from the Secret, and nothing else of it.
    let (mounted, file) = (&job["spec"]["template"]["spec"]["volumes"][0]["secret"], server.path("mounted.pem"));
    assert_eq!((text_of(&mounted["secretName"]), mounted["items"].as_array().unwrap().len()), (name(job), 1));
    assert_has(&it["env"].to_string(), &format!("{}/ca.crt", text_of(&it["volumeMounts"][0]["mountPath"])));
    std::fs::write(&file, BASE64_STANDARD.decode(text_of(&secret["data"]["ca.crt"])).unwrap()).unwrap();
    launch.env("FURROW_CA_FILE", file)
}

async fn set_pod(cluster: &Cluster, job: &Value, state: Value) {
    let mut pod = job["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), name(job).into());
    cluster.apply(&pod.to_string()).await;
    let status = json!({"status": {"containerStatuses": [{"name": "executor", "state": state}]}}).to_string();
    cluster
        .kubectl(&["patch", "pod", name(job), "--subresource=status", "--type=merge", "-p", &status], "")
        .await
        .exits(0, "");
}

async fn waits(run: &Run, words: &str) {
    until(words, async || run.waiting_for().await.contains(words).then_some(())).await;
}

#[tokio::test]
async fn each_job_gets_one_kubernetes_job_with_a_token_of_its_own_or_fails_with_the_reason() {
    let (server, cluster) = tokio::join!(Server::with(&[("FURROW_LOCAL_SLOTS", "0")]), Cluster::start());
    let rules = include_str!("../../../../kube/chart/files/launcher-rules.yaml");
    cluster
        .apply(&format!(
            "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {{name: launcher}}\nrules:\n{rules}"
        ))
        .await;
    for line in [
        "create serviceaccount launcher",
        "create rolebinding launcher --role=launcher --serviceaccount=default:launcher",
        "label namespace default pod-security.kubernetes.io/enforce=restricted",
    ] {
        cluster.kubectl(&Vec::from_iter(line.split(' ')), "").await.exits(0, "");
    }
    let pool = server.pool("cluster").await;
    let path = format!("/agent-pools/{}", pool.id);
    let set = async |client: &Client, template: &str| {
        client.send("PATCH", &path, json!({"kubernetes-max-jobs": 1, "kubernetes-pod-template": template})).await
    };
    set(&server, "containers: []").await.refused(422, "only metadata and spec");
    set(&server, TEMPLATE).await.json();
    let [first, second] =
        [server.project("first", ECHO, pool.setting()).await, server.project("second", ECHO, pool.setting()).await];
    let (manager, _) = server.member("manager", &["manage-agent-pools"]).await;
    set(&manager, "").await.refused(403, "gets the secrets of its workspaces");
    assert_has(&manager.page("/app/acme/executors").await.text, "labels: {team: a}");
    assert!(server.member("member", &[]).await.0.get(&path).await["attributes"]["kubernetes-pod-template"].is_null());
    let (run, behind) = (first.run(json!({"auto-apply": true})).await, second.run(json!({})).await);
    waits(&run, "Waiting for a launcher").await;

    let launch = server.launch.clone().env("FURROW_ADDRESS", &server.url).env("FURROW_EXECUTOR_TOKEN", &pool.token);
    let launch = launch
        .env("KUBECONFIG", cluster.account("launcher").await)
        .env("FURROW_CA_FILE", furrow::serve::tls::self_signed(&server.path("tls"), Vec::new()).unwrap().0)
        .env("FURROW_IMAGE", "furrow:test")
        .env("NO_PROXY", "127.0.0.0/8");
    let (mut launcher, mut other) = (launch.spawn("launcher"), launch.spawn("launcher"));
    let plan = job_of(&cluster, &run, &Value::Null).await;
    waits(&behind, "a place among the 1 Kubernetes Jobs").await;
    other.stop(Signal::KILL).await;
    assert_eq!(
        (
            cluster.get("jobs").await["items"].as_array().unwrap().len(),
            &plan["spec"]["template"]["metadata"]["labels"]["team"]
        ),
        (1, &json!("a"))
    );

    // A Job is not deleted while its pod runs.
    let pod = container(&server, &cluster, &plan).await;
    set_pod(&cluster, &plan, json!({"running": {}})).await;
    assert!(pod.spawn("executor").ended().await.success());
    assert_has(&pod.refusal("executor").await, "it has been used");
    assert_has(
        &pod.env("KUBECONFIG", cluster.account("launcher").await).refusal("launcher").await,
        "refused the pool's token",
    );
    let apply = job_of(&cluster, &run, &plan).await;
    assert!(container(&server, &cluster, &apply).await.spawn("executor").ended().await.success());
    assert_has(&run.reaching("applied").await.log("apply").await, "own");
    let stuck = job_of(&cluster, &behind, &Value::Null).await;
    let is_gone = async |job: &Value| cluster.get(&format!("job/{}", name(job))).await.is_null().then_some(());
    until("the apply's Job to go", async || is_gone(&apply).await).await;
    assert_eq!(is_gone(&plan).await, None);
    set_pod(&cluster, &plan, json!({"terminated": {"exitCode": 0}})).await;
    until("the plan's Job to go", async || is_gone(&plan).await).await;

    set_pod(&cluster, &stuck, json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})).await;
    waits(&behind, "ImagePullBackOff: no such image").await;
    launcher.stop(Signal::KILL).await;
    let _launcher = launch.env("FURROW_START_TIMEOUT", "1s").spawn("launcher");
    assert_has(&behind.failure("pod-failed").await, "within 1 seconds. ImagePullBackOff: no such image");
    until("the stuck Job to go", async || is_gone(&stuck).await).await;
    set(&server, "spec: {nodeSelectr: {a: b}}").await.json();
    assert_has(
        &second.run(json!({})).await.failure("pod-failed").await,
        "unknown field \"spec.template.spec.nodeSelectr\"",
    );
    assert!(server.list(&format!("{path}/agents")).await.is_empty());
}
