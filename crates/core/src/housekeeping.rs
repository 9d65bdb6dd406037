//! The loops that every server runs until it closes, and the clean-up of old data.

use std::time::Duration;

use crate::{
    App, Result, accounts, audit, background, configurations, dependencies, findings, identity, jobs, notifications,
    policies, pools, registry, retention, runs, schedules, storage, variables, vcs, workspaces,
};

const CLEANING_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) fn start(app: &App) {
    spawn(app, jobs::watch_leases);
    spawn(app, storage::rotation::follow);
    spawn(app, vcs::outbox::work);
    spawn(app, dependencies::follow_up);
    spawn(app, schedules::keep_time);
    spawn(app, background::work::<policies::evaluation::Claimed>);
    spawn(app, background::work::<notifications::delivery::Claimed>);
    spawn(app, keep_clean);
}

fn spawn<F: Future<Output = ()> + Send + 'static>(app: &App, work: impl FnOnce(App) -> F) {
    tokio::spawn(app.closing.clone().run_until_cancelled_owned(work(app.clone())));
}

async fn keep_clean(app: App) {
    loop {
        if let Err(error) = discard_old(&app).await {
            tracing::warn!("Old data was not cleaned up. {error}");
        }
        tokio::time::sleep(CLEANING_INTERVAL).await;
    }
}

async fn discard_old(app: &App) -> Result<()> {
    accounts::discard_expired(app).await?;
    pools::executors::forget_silent(app).await?;
    workspaces::purge_deleted(app).await?;
    retention::enforce(app).await?;
    if let Some(age) = app.settings.audit_retention {
        audit::discard_older_than(app, age).await?;
    }
    findings::discard_old(app).await?;
    variables::secrets::forget_oldest(app).await?;
    vcs::deliveries::discard_old(app).await?;
    vcs::change_sets::discard_empty(app).await?;
    vcs::repositories::discard_unused(app).await?;
    identity::keys::keep_fresh(app).await?;
    runs::discard_stale_plans(app).await?;
    configurations::discard_unused(app).await?;
    registry::mirror::discard_unused(app).await?;
    app.blobs.discard_unused().await
}
