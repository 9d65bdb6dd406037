//! Workload identity: gives a job short-lived credentials, and renews them for as long as the job runs.
//!
//! Invariant: credential files have the same paths in plan and apply, and are never packed with a saved plan.

mod clouds;
mod vault;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::run::identity::{self, Cloud, Login};
use furrow_model::{Problem, ProblemCode};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::task::Task;
use crate::base::dirs;
use crate::base::error::{JobError, Result};
use crate::log::JobLog;
use crate::log::mask::Mask;

type Env = BTreeMap<String, String>;

/// The renewal tasks and Vault sessions of a job, which must end when the job does.
#[derive(Default)]
pub(crate) struct Identity {
    renewals: RefCell<Vec<AbortOnDropHandle<()>>>,
    vaults: RefCell<Vec<vault::Session>>,
}

impl Identity {
    pub async fn end(self, log: &JobLog) {
        drop(self.renewals);
        for session in self.vaults.into_inner() {
            if let Err(why) = session.revoke().await {
                log.warn(&format!("The Vault token was not revoked, and lasts until it expires. {why}"));
            }
        }
    }

    fn spawn_renewal(&self, renewal: impl Future<Output = ()> + Send + 'static) {
        self.renewals.borrow_mut().push(AbortOnDropHandle::new(tokio::spawn(renewal)));
    }
}

/// The credential files of one sign-in. They share a path and differ in their extension.
#[derive(Clone)]
struct CredentialFiles {
    host: PathBuf,
    inside: PathBuf,
}

impl CredentialFiles {
    /// Replaces the file atomically, because a provider may be reading it. Returns the path at which the job sees it.
    fn write(&self, extension: &str, text: impl AsRef<[u8]>) -> io::Result<String> {
        let draft = self.host.with_extension("draft");
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(text.as_ref())?;
        fs::rename(draft, self.host.with_extension(extension))?;
        Ok(self.inside.with_extension(extension).to_string_lossy().into_owned())
    }
}

/// The settings through which a cloud's providers find the credentials of one sign-in.
struct ProviderSettings {
    /// The environment if this is the only sign-in to its cloud. Providers prefer it to their own configuration.
    sole_env: Vec<(&'static str, String)>,
    /// The environment if this is the sign-in without an alias, and the same cloud has others.
    shared_env: Vec<(&'static str, String)>,
    /// The sign-in's entry in the variable `tfc_CLOUD_dynamic_credentials`.
    entry: Value,
    /// Environment variables with static credentials, which a provider may use instead of this sign-in.
    conflicting_variables: &'static [&'static str],
}

fn failed(summary: &str, detail: String) -> JobError {
    JobError::Failed(Problem::new(ProblemCode::IdentityFailed, summary, detail))
}

async fn refresh(client: JobClient, mask: Mask, files: CredentialFiles, audience: String, lifetime: Duration) {
    let mut pause = lifetime / 2;
    loop {
        tokio::time::sleep(pause).await;
        let stored = match client.identity_token(&audience).await {
            Err(error) if error.is_job_ended() => return,
            Err(error) => Err(io::Error::other(error)),
            Ok(fresh) => mask.add([fresh.token.clone()]).and_then(|()| files.write("jwt", &fresh.token)),
        };
        pause = lifetime / if stored.is_ok() { 2 } else { 20 };
        if let Err(error) = stored {
            tracing::warn!("A job's identity token was not renewed. {error}");
        }
    }
}

/// Signs in wherever the run's variables ask, and adds to `env` what the providers need.
pub(crate) async fn sign_in(task: Task<'_>, env: &mut Env) -> Result<()> {
    let Task { services, job, client, dirs, log, identity, .. } = task;
    let logins = identity::logins_of(&job.variables, job.spec.identity_phase(job.kind)).map_err(|why| {
        failed("The variables for cloud access are not complete", format!("{why} Correct that, then start a new run."))
    })?;
    let mut variables = BTreeMap::<_, Value>::new();
    for (number, login @ Login { alias, audience, cloud }) in logins.iter().enumerate() {
        let name = Path::new(dirs::INPUTS).join(format!("identity-{number}"));
        let files = CredentialFiles { host: dirs.host(&name), inside: dirs.inside(name) };
        let issued = client.identity_token(audience).await?;
        log.mask.add([issued.token.clone()])?;
        log.info(&format!("{}: {}", describe(login), issued.subject));
        let provider_settings = match cloud {
            Cloud::Other => {
                env.insert(
                    format!("TFC_WORKLOAD_IDENTITY_TOKEN{}{alias}", if alias.is_empty() { "" } else { "_" }),
                    issued.token,
                );
                continue;
            }
            Cloud::Vault(vault) => {
                let session = vault::Session::open(vault, &issued.token, services.config.options.guard()).await;
                let session = session.map_err(|why| {
                    let facts = format!("The token had the subject {} and the audience {audience}.", issued.subject);
                    failed(
                        "The job could not sign in to Vault",
                        format!(
                            "{why}\n\n{facts} Put that right, here or in the role {}, then start a new run.",
                            vault.role
                        ),
                    )
                })?;
                identity.vaults.borrow_mut().push(session.clone());
                log.mask.add([session.token.clone()])?;
                identity.spawn_renewal(session.clone().keep_alive());
                session.provider_settings(&files)?
            }
            _ => {
                let token_file = files.write("jwt", &issued.token)?;
                let lifetime = Duration::from_secs(issued.lifetime_seconds);
                identity.spawn_renewal(refresh(
                    client.clone(),
                    log.mask.clone(),
                    files.clone(),
                    audience.clone(),
                    lifetime,
                ));
                clouds::provider_settings(cloud, &files, token_file, &job.run.to_string())?
            }
        };
        for name in provider_settings.conflicting_variables.iter().filter(|name| env.contains_key(**name)) {
            log.warn(&format!("{name} is set too, and the provider may use that instead. Remove it."));
        }
        let is_sole = logins.iter().filter(|other| other.cloud.title() == cloud.title()).count() == 1;
        let variable = variables.entry(cloud.title().to_lowercase()).or_insert(json!({"default": null, "aliases": {}}));
        if alias.is_empty() {
            env.extend(
                if is_sole { provider_settings.sole_env } else { provider_settings.shared_env }
                    .into_iter()
                    .map(|(key, value)| (key.to_owned(), value)),
            );
            variable["default"] = provider_settings.entry;
        } else {
            variable["aliases"][alias] = provider_settings.entry;
        }
    }
    env.extend(
        variables
            .into_iter()
            .map(|(cloud, value)| (format!("TF_VAR_tfc_{cloud}_dynamic_credentials"), value.to_string())),
    );
    Ok(())
}

fn describe(Login { alias, cloud, .. }: &Login) -> String {
    let words = ["Identity for", cloud.title(), alias, cloud.role()];
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
