//! The outbound guard on a job's own connections. Every listener is the test's own, on loopback.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use crate::support::*;

const PIDFD_GETFD: i64 = 438;
const EPERM: i32 = 1;

/// Listeners that a guarded job must not reach.
struct Closed {
    tcp: TcpListener,
    udp: UdpSocket,
}

impl Closed {
    fn open() -> Self {
        let (tcp, udp) = (TcpListener::bind("127.0.0.2:0").unwrap(), UdpSocket::bind("127.0.0.2:0").unwrap());
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        Self { tcp, udp }
    }

    /// Returns how many connections and datagrams have arrived since the last call.
    fn arrivals(&self) -> [usize; 2] {
        let connections = std::iter::from_fn(|| self.tcp.accept().ok()).count();
        [connections, std::iter::from_fn(|| self.udp.recv(&mut [0; 16]).ok()).count()]
    }
}

/// Both the plan and the apply run the script. The data source also proves that providers still start.
const CODE: &str = r#"
data "external" "plan" { program = ["sh", "-c", "./knock >&2; echo {}"] }
resource "terraform_data" "apply" {
  triggers_replace = timestamp()
  provisioner "local-exec" { command = "./knock" }
}
"#;

#[tokio::test]
async fn jobs_obey_the_guard_in_every_sandbox_unless_they_are_given_the_hosts_network() {
    let mut server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let (closed, allowed) = (Closed::open(), tokio::net::TcpListener::bind("127.0.0.3:0").await.unwrap());
    let (tcp, udp) = (closed.tcp.local_addr().unwrap().port(), closed.udp.local_addr().unwrap().port());
    let script = format!(
        "#!/bin/bash\nfor host in 127.0.0.2 ::ffff:127.0.0.2; do (: >/dev/tcp/$host/{tcp}); done\n\
         (echo knock >/dev/udp/127.0.0.2/{udp})\ncurl -sS --noproxy '*' http://{}\n",
        allowed.local_addr().unwrap()
    );
    tokio::spawn(
        axum::serve(allowed, axum::Router::new().fallback(async || "the allowed one answers\n")).into_future(),
    );
    let workspace =
        server.workspace("app", &server.repo("app", &[("main.tf", CODE), ("knock", &script)]), json!({})).await;

    // The server is on loopback too, and still gets the state.
    let usual = server.launch.clone().env("FURROW_OUTBOUND_DENY", "loopback").env("FURROW_OUTBOUND_ALLOW", "127.0.0.3");
    let container = usual.clone().without_system_call(PIDFD_GETFD, EPERM).await;
    let older = usual.clone().without_system_call(libc::SYS_process_vm_readv, EPERM).await;
    for (name, launch, isolation, network) in [
        ("bubblewrap", &usual, "bubblewrap", "guarded"),
        ("landlock", &usual, "landlock", "guarded"),
        ("container", &container, "landlock", "guarded"),
        ("containerd", &older, "landlock", "guarded"),
        ("host", &usual, "bubblewrap", "host"),
    ] {
        server.launch = launch.clone();
        let pool = server.pool(name).await;
        let _executor =
            server.executor(&pool, name, &[("FURROW_ISOLATION", isolation), ("FURROW_JOB_NETWORK", network)]).await;
        workspace.update(pool.setting()).await;
        let run = workspace.apply().await;
        let log = run.log("apply").await;
        assert_has(&log, "the allowed one answers");
        if network == "host" {
            assert_eq!(closed.arrivals(), [4, 2], "{log}");
            assert_has(&log, "network: host");
            continue;
        }
        assert_eq!(closed.arrivals(), [0, 0], "{name}");
        for log in [run.log("plan").await, log] {
            assert_has(&log, &format!("Furrow refused a connection to 127.0.0.2:{tcp}"));
            assert_has(&log, "--job-network host");
        }
    }
}

#[tokio::test]
async fn under_landlock_a_job_reaches_no_other_socket_and_changes_no_other_file() {
    let server = Server::with(&[("FURROW_ISOLATION", "landlock")]).await;
    let (socket, file) = (server.path("daemon.sock"), server.path("gates/shown"));
    let daemon = UnixListener::bind(&socket).unwrap();
    daemon.set_nonblocking(true).unwrap();
    server.open("shown");
    let before = file.metadata().unwrap();
    let command = format!(
        "curl -s -m 5 --unix-socket {} http://daemon; chmod 777 {1}; touch -d 2001-01-01 {1}; \
         touch -d 2001-01-01 own && chmod 700 own && stat -c own=%a,%y own",
        socket.display(),
        file.display()
    );
    let code =
        format!("resource \"terraform_data\" \"it\" {{\n provisioner \"local-exec\" {{ command = {command:?} }}\n}}");
    let log = server.project("app", &code, json!({})).await.apply().await.log("apply").await;
    assert_has(&log, "own=700,2001-01-01");
    assert_has(&log, "name it in the executor's --pass-path");
    let after = file.metadata().unwrap();
    assert_eq!((after.permissions(), after.modified().unwrap()), (before.permissions(), before.modified().unwrap()));
    assert!(daemon.accept().is_err());
}
