//! Several servers behind one load balancer.

use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

/// Hands each connection to the next server that takes it.
async fn balance(listener: TcpListener, urls: [String; 2]) {
    for turn in 0_usize.. {
        let ((mut client, _), urls) = (listener.accept().await.unwrap(), urls.clone());
        tokio::spawn(async move {
            for url in urls.iter().cycle().skip(turn % 2).take(2) {
                if let Ok(mut server) = TcpStream::connect(url.trim_start_matches("http://")).await {
                    return drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
                }
            }
        });
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn two_servers_on_s3_start_together_and_either_can_die_in_the_middle() {
    let (outside, folder, front) = (Outside::start().await, scratch(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", front.local_addr().unwrap());
    let launch =
        outside.env().into_iter().fold(Launch::new(folder.path()).await, |it, (name, value)| it.env(name, value));
    let launch =
        launch.env("FURROW_PUBLIC_URL", &url).env("FURROW_MASTER_KEY", "ab".repeat(32)).env("FURROW_LOCAL_SLOTS", "0");
    let addresses = ["127.0.0.20", "127.0.0.21"].map(|ip| free_address(ip).to_string());
    let launches = addresses
        .each_ref()
        .map(|it| launch.clone().env("FURROW_LISTEN", it).env("FURROW_DATA_DIR", folder.path().join(it)));
    let mut servers = <[_; 2]>::from(tokio::join!(launches[0].serve(), launches[1].serve())).map(|it| it.0);
    tokio::spawn(balance(front, addresses.map(|it| format!("http://{it}"))));

    let client = Client::new(&url, TOKEN).retrying();
    client.create("/organizations", json!({"name": ORG})).await;
    let pool = client.create("/organizations/acme/agent-pools", json!({"name": "edge"})).await;
    let token =
        client.send("POST", &format!("/agent-pools/{pool}/authentication-tokens"), json!({})).await.attribute("token");
    let joining = Launch::new(folder.path()).await.env("FURROW_ADDRESS", &url).env("FURROW_EXECUTOR_TOKEN", token);
    let _executor = joining.env("FURROW_WORK_DIR", folder.path().join("executor")).spawn("executor");
    let host = StandIn::start(Dialect::Github, folder.path().join("host")).await;
    let (infra, connection) = (host.repo("infra", &[("README.md", "")]), client.connect(host.settings.clone()).await);
    let settings =
        json!({"execution-mode": "agent", "agent-pool-id": pool, "auto-apply": true, "queue-all-runs": true});
    let app = client.follow("app", &connection, "acme/infra", settings).await;
    app.repository_has("/webhook-url").await;
    app.repository_has("/polled-at").await;

    for (number, server) in servers.iter_mut().enumerate() {
        let gate = folder.path().join(format!("gates/{number}"));
        let script = format!(
            "printf 'be%s\\\\n' fore; until [ -e {} ]; do sleep 0.05; done; printf 'af%s\\\\n' ter",
            gate.display()
        );
        let code = format!(
            "resource \"terraform_data\" \"n{number}\" {{\n provisioner \"local-exec\" {{ command = \"{script}\" }}\n}}"
        );
        let commit = infra.commit(&[(&format!("n{number}.tf"), &code)]);
        // The same delivery reaches both servers.
        tokio::join!(host.tell_of_push(&commit, true), host.tell_of_push(&commit, true));
        let run = app.run_of(&commit).await;
        run.logs("apply", "): before").await;

        server.stop(Signal::KILL).await;
        assert!(host.tell_of_push(&format!("again-{number}"), true).await < 300);
        std::fs::write(gate, "").unwrap();
        run.logs("apply", "): after").await;
        let log = run.reaching("applied").await.log("apply").await;
        assert_eq!(
            ["): before", "): after", "Apply complete"].map(|words| log.matches(words).count()),
            [1; 3],
            "{log}"
        );
        assert_eq!((app.runs_of(&commit).await.len(), app.resources().await.len()), (1, number + 1));

        let at = chrono::Utc::now() + chrono::TimeDelta::seconds(3);
        let once = json!({"cron": at.format("%S %M %H %d %m *").to_string(), "operation": "plan-only"});
        let schedule = format!("/schedules/{}", client.create(&app.path("/schedules"), once).await);
        app.nth_run_of(&commit, 2).await.reaching("planned_and_finished").await;
        *server = launches[number].serve().await.0;
        assert_eq!(app.runs_of(&commit).await.len(), 2, "{}", client.get(&schedule).await);
    }
}
