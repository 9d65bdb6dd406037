//! Builds the [`App`] from the server's settings.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use furrow_automation::{Automation, Mail};
use furrow_platform::storage::MasterKeySource;
use furrow_platform::{Error, Platform, PlatformSettings, Result};
use furrow_registry::mirror::{Mirror, MirrorSettings};
use furrow_runs::{RunSettings, Runs};
use furrow_tenancy::{SignInSettings, Tenancy};
use url::Url;

use crate::run_hooks::Hooks;

#[derive(Clone)]
pub struct Settings {
    /// The URL at which people and programs reach this installation.
    pub public_url: Url,
    pub lease: Duration,
    pub guard: furrow_outbound::Guard,
    pub sign_in: SignInSettings,
    /// A folder for disposable copies of repositories.
    pub git_mirrors_dir: PathBuf,
    pub git_timeout: Duration,
    pub poll_interval: Duration,
    pub runs: RunSettings,
    pub provider_mirror: MirrorSettings,
    pub opa: furrow_tools::opa::Opa,
    pub mail: Option<Mail>,
    pub assessment_interval: Duration,
    /// The token that `/metrics` asks for, if any.
    pub metrics_token: Option<String>,
    pub audit_retention: Option<Duration>,
}

/// Everything that a request needs. It is cheap to clone.
///
/// It dereferences to `Automation`, `Runs`, `Tenancy` and `Platform` in turn, so it can be passed to any domain crate.
#[derive(Clone)]
pub struct App(Arc<Shared>);

struct Shared {
    automation: Automation,
    provider_mirror: Mirror,
    metrics_token: Option<String>,
    audit_retention: Option<Duration>,
}

impl Deref for App {
    type Target = Automation;

    fn deref(&self) -> &Automation {
        &self.0.automation
    }
}

impl App {
    /// Migrates the database, and checks that the master key and the blob store belong to it.
    /// No background work starts until [`crate::housekeeping::start`] is called.
    pub async fn open(database: &str, store: &Url, master_key: MasterKeySource, settings: Settings) -> Result<Self> {
        let Settings { public_url, lease, guard, runs, .. } = settings;
        // A job's token must stay valid after a key rotation for as long as a job can take, plus a day for its last
        // reports.
        let token_overlap = runs.apply_timeout.max(runs.plan_timeout) + Duration::from_secs(24 * 3600);
        let platform = PlatformSettings { public_url, lease, token_overlap, guard: guard.clone() };
        let platform = Platform::open(database, store, master_key, platform).await?;
        let mirrors = furrow_git::Mirrors::open(settings.git_mirrors_dir, guard.clone());
        let mirrors = mirrors.map(|mirrors| mirrors.with_timeout(settings.git_timeout));
        let tenancy = Tenancy {
            platform,
            sign_in: settings.sign_in.into(),
            mirrors: mirrors.map_err(|error| Error::internal("Cannot prepare the folder for mirrors", error))?.into(),
            hosts: furrow_git::hosts::HostClients::new(guard).into(),
            poll_interval: settings.poll_interval,
        };
        let runs = Runs::new(tenancy, runs.into(), Arc::new(Hooks));
        Ok(Self(Arc::new(Shared {
            provider_mirror: Mirror::new(runs.clone(), settings.provider_mirror),
            automation: Automation {
                runs,
                opa: settings.opa.into(),
                mail: settings.mail.map(Arc::new),
                assessment_interval: settings.assessment_interval,
            },
            metrics_token: settings.metrics_token,
            audit_retention: settings.audit_retention,
        })))
    }

    pub fn provider_mirror(&self) -> &Mirror {
        &self.0.provider_mirror
    }

    pub fn metrics_token(&self) -> Option<&str> {
        self.0.metrics_token.as_deref()
    }

    pub fn audit_retention(&self) -> Option<Duration> {
        self.0.audit_retention
    }
}
