//! What every server does on a timer. Nothing on a healthy run's path waits for it.

use std::time::Duration;

use crate::{
    App, Result, accounts, audit, background, dependencies, findings, identity, jobs, notifications, policies, pools,
    runs, schedules, storage, vcs, workspaces,
};

pub(crate) fn start(app: &App) {
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(jobs::watch_leases(app.clone())));
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(storage::rotation::follow(app.clone())));
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(vcs::outbox::work(app.clone())));
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(dependencies::follow_up(app.clone())));
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(schedules::keep_time(app.clone())));
    background::start::<policies::evaluation::Claimed>(app);
    background::start::<notifications::delivery::Claimed>(app);
    let app = app.clone();
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(async move {
        loop {
            if let Err(error) = discard_old(&app).await {
                tracing::warn!("Old data was not cleaned up. {error}");
            }
            tokio::time::sleep(Duration::from_secs(600)).await;
        }
    }));
}

async fn discard_old(app: &App) -> Result<()> {
    accounts::discard_expired(app).await?;
    pools::executors::forget_silent(app).await?;
    workspaces::purge_deleted(app).await?;
    crate::retention::enforce(app).await?;
    if let Some(retention) = app.settings.audit_retention {
        audit::discard_older_than(app, retention).await?;
    }
    findings::discard_old(app).await?;
    vcs::deliveries::discard_old(app).await?;
    vcs::change_sets::discard_empty(app).await?;
    vcs::repositories::discard_unused(app).await?;
    identity::keys::keep_fresh(app).await?;
    runs::discard_stale_plans(app).await?;
    crate::configurations::discard_unused(app).await?;
    crate::registry::mirror::discard_unused(app).await?;
    app.blobs.discard_unused().await
}
