//! `furrow serve`: starts the parts in order, and stops them in the opposite one.

mod connections;
pub mod data_dir;
mod demo;
mod flags;
mod local_executor;
mod rate_limit;
mod requests;
mod sso;
pub mod tls;
mod visit;

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderValue, header};
use axum::serve::Listener;
pub use flags::Flags;
use furrow_cli::input;
use furrow_executor::{Config, Shutdown, on_path};
use furrow_model::Engine;
use furrow_server::{App, Settings};
use furrow_tenancy::{accounts, pools};
use furrow_tools::PackageSet;
use furrow_tools::postgres::Postgres;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use url::Url;

use self::local_executor::LocalExecutor;
use self::rate_limit::RateLimit;
use self::tls::{Certificate, TlsListener};
use crate::{master_key, signals};

/// For requests still open when the server stops, such as a slow download.
const LAST_REQUESTS: Duration = Duration::from_secs(10);

pub async fn run(mut flags: Flags) -> Result<()> {
    let shutdown = signals::listen()?;
    // Jobs may run as the same user, who could otherwise read this process's memory and environment.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    allow_many_connections()?;
    let _claim;
    (flags.data_dir, _claim) = data_dir::lock(&flags.data_dir)?;
    // Before anything slow, so that a taken port is reported at once.
    let listener = bind(&flags.listen, "--listen").await?;
    let settings = flags.settings(listener.local_addr()?)?;
    (flags.tls_cert, flags.tls_key) = flags.tls_files(&settings.public_url)?.unzip();
    let files = flags.tls_cert.clone().zip(flags.tls_key.clone());
    let tls = files.map(|(certificate, key)| Certificate::read(certificate, key)).transpose()?;
    let listeners = match &flags.tls_listen {
        Some(address) => {
            vec![TlsListener::new(listener, None), TlsListener::new(bind(address, "--tls-listen").await?, tls)]
        }
        None => vec![TlsListener::new(listener, tls)],
    };

    if let Some(url) = &flags.database_url {
        return serve(&flags, url, None, settings, listeners, &shutdown).await;
    }
    let (toolbox, folder) = (flags.executor.toolbox(), flags.data_dir.join("postgres"));
    let Some(postgres) = shutdown.drain.run_until_cancelled(Postgres::start(&toolbox, &folder)).await else {
        return Ok(());
    };
    let postgres = postgres?;
    let served = serve(&flags, &postgres.url(), Some(&postgres), settings, listeners, &shutdown).await;
    postgres.stop().await;
    served
}

async fn bind(address: &str, flag: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("Cannot listen on {address}. Choose another address with {flag}"))
}

/// The usual limit of 1,024 open files is less than one for each viewer and executor.
fn allow_many_connections() -> rustix::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(1 << 16);
    setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|current| current.max(wanted)), ..limit })
}

async fn serve(
    flags: &Flags,
    database: &str,
    postgres: Option<&Postgres>,
    settings: Settings,
    listeners: Vec<TlsListener>,
    shutdown: &Shutdown,
) -> Result<()> {
    let starting = async {
        let key = master_key::source(&flags.data_dir, flags.master_key_file.as_deref())?;
        let app = App::open(database, &data_dir::storage(&flags.data_dir, flags.storage_url.as_ref())?, key, settings)
            .await?;
        furrow_server::housekeeping::start(&app);
        let (admin, link) =
            accounts::users::prepare_admin(&app, input::secret("FURROW_ADMIN_PASSWORD").as_deref()).await?;
        let engine = [Engine::Tofu, Engine::Terraform].into_iter().find(|engine| on_path(engine.as_str()).is_some());
        if flags.demo {
            demo::add(&app, &admin, &flags.data_dir, engine.unwrap_or_default()).await?;
        }
        pools::tokens::set_shared(&app, flags.shared_executor_token()?.as_deref()).await?;
        let mut executor = None;
        if flags.local_slots > 0 {
            // Where no OpenTofu is bundled, the first job downloads a release.
            if engine.is_none() && PackageSet::opentofu().is_available() {
                flags.executor.toolbox().install(&PackageSet::opentofu()).await?;
            }
            let config = executor_config(
                flags,
                pools::tokens::for_local_executor(&app).await?,
                postgres,
                flags::local_url(listeners[0].local_addr()?),
            );
            executor = Some(LocalExecutor::start(std::env::current_exe()?, config).await?);
        }
        anyhow::Ok((app, link, executor))
    };
    let Some(started) = shutdown.drain.run_until_cancelled(starting).await else { return Ok(()) };
    let (app, link, executor) = started?;
    tokio::spawn(prune_mirrors(flags.data_dir.join("mirrors"), flags.executor.cache_size));

    let closing = CancellationToken::new();
    let (router, mut servers) = (router(&app, flags), JoinSet::new());
    for listener in listeners {
        servers.spawn(connections::serve(listener, router.clone(), connections::CLIENT_TIMEOUT, closing.clone()));
    }
    announce(flags, &app, link.as_deref(), executor.as_ref());

    // The server stays up until the last job has saved its state.
    let jobs = async {
        if let Some(executor) = executor {
            executor.supervise(shutdown).await;
        }
    };
    tokio::join!(shutdown.drain.cancelled(), jobs);
    app.begin_closing();
    closing.cancel();
    _ = tokio::time::timeout(LAST_REQUESTS, servers.join_all()).await;
    Ok(())
}

/// Builds the routes of the API and the pages, with the middleware that every request passes.
pub fn router(app: &App, flags: &Flags) -> axum::Router {
    let mut routes = furrow_api::router(app).merge(furrow_web::router(app));
    if let Some(rate) = std::num::NonZeroU32::new(flags.rate_limit) {
        routes =
            routes.layer(axum::middleware::from_fn_with_state(RateLimit::new(app.clone(), rate), rate_limit::limit));
    }
    let routes = routes
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .layer(axum::middleware::map_request_with_state(flags.trusted_proxy.clone().into(), visit::record_visit))
        .layer(CatchPanicLayer::new())
        .layer(axum::middleware::from_fn_with_state(app.clone(), requests::trace_request))
        .with_state(app.clone());
    let expanding = axum::middleware::map_request_with_state(app.clone(), furrow_api::expand_in_address);
    axum::Router::new().fallback_service(tower::Layer::layer(&expanding, routes))
}

async fn prune_mirrors(folder: std::path::PathBuf, cap: u64) {
    loop {
        let folders = [folder.clone()];
        _ = tokio::task::spawn_blocking(move || furrow_tools::cache::prune(&folders, cap)).await;
        tokio::time::sleep(Duration::from_secs(600)).await;
    }
}

fn executor_config(flags: &Flags, token: String, postgres: Option<&Postgres>, address: Url) -> Config {
    let mut options = flags.executor.clone();
    options.hide_path.push(flags.data_dir.clone());
    options.hide_path.extend(flags.master_key_file.iter().chain(&flags.tls_key).cloned());
    options.hide_path.extend(flags.shared_executor_token_file.clone());
    options.hide_path.extend(postgres.map(|postgres| postgres.socket_dir().to_owned()));
    options.hide_path.extend(flags.storage_url.iter().filter(|url| url.scheme() == "file").flat_map(Url::to_file_path));
    let work_dir = flags.data_dir.join("executor");
    Config {
        address,
        ca_file: None,
        token,
        name: furrow_executor::host_name(),
        work_dir,
        slots: flags.local_slots,
        once: false,
        options,
    }
}

fn announce(flags: &Flags, app: &App, link: Option<&str>, executor: Option<&LocalExecutor>) {
    let executor = match executor {
        Some(executor) => format!("{} slots, {}", flags.local_slots, executor.description),
        None if matches!(flags.shared_executor_token(), Ok(Some(_))) => "those that have the shared token".to_owned(),
        None => "none".to_owned(),
    };
    println!("\nFurrow is running at {}\n", app.url(""));
    println!("  Data:      {}\n  Executor:  {executor}", flags.data_dir.display());
    if let Some(certificate) = flags.tls_cert.as_ref().filter(|file| file.starts_with(flags.data_dir.join("tls"))) {
        println!("  To trust the certificate in tofu or terraform:  export SSL_CERT_FILE={}", certificate.display());
    }
    match link {
        Some(secret) => println!(
            "\nSign in with this link, which works once:\n\n  {}\n",
            app.url(&furrow_web::sign_in_link(secret))
        ),
        None => println!("\nSign in as admin.\n"),
    }
}
