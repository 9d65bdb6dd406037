//! Measures a state of 200 MB through the `http` backend. The baseline is a state of 20 MB.
//! Also measures the pages that show the resources of a state.

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::Method;
use serde_json::json;

use crate::context::Bench;
use crate::figures::{Samples, Target, print_amount, timed};
use crate::server::{Server, send, text};

/// Generates a state of the given size, from resources of about 1 KB each.
fn state(megabytes: usize, serial: usize) -> Bytes {
    let attributes = serde_json::Map::from_iter((0..16).map(|at| (format!("key_{at}"), json!(uuid::Uuid::new_v4()))));
    let instances = json!([{"schema_version": 0, "attributes": attributes}]);
    let resource = |at: usize| {
        format!(
            r#"{{"mode":"managed","type":"thing","name":"n{at}","provider":"provider[\"example.com/a/b\"]","instances":{instances}}}"#
        )
    };
    let resources = Vec::from_iter((0..(megabytes << 20) / resource(0).len()).map(resource)).join(",\n");
    let outputs = json!({"serial": {"value": serial, "type": "number"}});
    format!(r#"{{"version":4,"terraform_version":"1.5.0","serial":{serial},"lineage":"bench","outputs":{outputs},"resources":[{resources}]}}"#).into()
}

/// Returns the times to store the state, to fetch it, and to read its outputs.
async fn round(server: &Server<'_>, workspace: &str, state: Bytes, serial: usize) -> Result<[f64; 3]> {
    let (path, size) = (format!("/state/-/{workspace}"), state.len());
    let (store, _) = timed(send(server.request(Method::POST, &path).body(state))).await?;
    let fetched = async {
        let (mut answer, mut received) = (send(server.request(Method::GET, &path)).await?, 0);
        while let Some(piece) = answer.chunk().await? {
            received += piece.len();
        }
        ensure!(received == size, "{received} of {size} bytes came back");
        Ok(())
    };
    let (fetch, ()) = timed(fetched).await?;
    let (read, outputs) = timed(server.get(&format!("/workspaces/{workspace}/current-state-version-outputs"))).await?;
    ensure!(outputs[0]["attributes"]["value"] == serial, "the outputs are {outputs}");
    Ok([store, fetch, read])
}

pub async fn measure(bench: &Bench) -> Result<()> {
    let server = Server::start(bench, &[]).await?;
    let create =
        async |name| text(&server.create("/organizations/acme/workspaces", json!({"name": name})).await?["id"]);
    let (large, small, mut all) = (create("large").await?, create("small").await?, <[Samples; 3]>::default());
    for serial in 1..=7 {
        let ours = round(&server, &large, state(200, serial), serial).await?;
        let baseline = round(&server, &small, state(20, serial), serial).await?;
        all.iter_mut().enumerate().for_each(|(at, samples)| samples.add(ours[at], baseline[at]));
    }
    for (samples, verb) in all.into_iter().zip(["store", "fetch", "outputs"]) {
        samples.print(&format!("State of 200 MB: {verb}"), "ms", Target::AtMost(12.0));
    }
    print_amount("The server's peak memory meanwhile", server.peak_memory()?, "MB", Some(150.0));
    Ok(())
}

pub async fn measure_pages(bench: &Bench) -> Result<()> {
    let server = Server::start(bench, &[]).await?;
    let create = async |name: &str, state: Bytes, secrets: usize| {
        let id = text(&server.create("/organizations/acme/workspaces", json!({"name": name})).await?["id"])?;
        for number in 0..secrets {
            let value = uuid::Uuid::new_v4();
            let variable =
                json!({"key": format!("v{number}"), "value": value, "category": "terraform", "sensitive": true});
            server.create(&format!("/workspaces/{id}/vars"), variable).await?;
        }
        send(server.request(Method::POST, &format!("/state/-/{id}")).body(state)).await?;
        anyhow::Ok(format!("/workspaces/{id}/resources"))
    };
    let (many, few) = (create("many", state(5, 1), 500).await?, create("few", state(5, 1), 50).await?);
    let mut samples = Samples::default();
    for _ in 0..15 {
        samples.add(timed(server.get(&many)).await?.0, timed(server.get(&few)).await?.0);
    }
    samples.print("20 resources of a state of 5 MB, with 500 sensitive variables", "ms", Target::AtMost(1.5));

    let instances = format!(r#"[{{"attributes":{{"cells":[{}0]}}}}]"#, "0,".repeat(1_000_000));
    let resource = format!(r#"{{"mode":"managed","type":"a","name":"b","instances":{instances}}}"#);
    create("zeros", format!(r#"{{"version":4,"serial":1,"lineage":"l","resources":[{resource}]}}"#).into(), 0).await?;
    let page = server.http.get(format!("{}/app/acme/workspaces/zeros/resource?address=a.b", server.url));
    let page = send(page.header("cookie", server.sign_in().await?)).await?.bytes().await?;
    print_amount("The page of a resource with a list of a million zeros", page.len() as f64 / 1e6, "MB", None);
    print_amount("The server's peak memory meanwhile", server.peak_memory()?, "MB", Some(150.0));
    Ok(())
}
