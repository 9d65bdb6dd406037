//! Workload identity: a job's short-lived credentials, kept fresh for as long as it runs.
//!
//! Invariant: their files lie at the same paths in plan and apply, and never travel with a saved plan.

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
use furrow_model::identity::{self, Cloud, Login};
use furrow_model::{Problem, ProblemCode};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::context::Task;
use crate::halt::{Halt, Result};
use crate::mask::Mask;
use crate::stage;
use crate::transcript::Transcript;

type Env = BTreeMap<String, String>;

/// What must end with the job.
#[derive(Default)]
pub(crate) struct Identity {
    renewals: RefCell<Vec<AbortOnDropHandle<()>>>,
    vaults: RefCell<Vec<vault::Session>>,
}

impl Identity {
    pub async fn end(self, transcript: &Transcript) {
        drop(self.renewals);
        for session in self.vaults.into_inner() {
            if let Err(why) = session.revoke().await {
                transcript.warn(&format!("The Vault token was not revoked, and lasts until it expires. {why}"));
            }
        }
    }

    fn keep_up(&self, renewal: impl Future<Output = ()> + Send + 'static) {
        self.renewals.borrow_mut().push(AbortOnDropHandle::new(tokio::spawn(renewal)));
    }
}

/// The files of one sign-in.
#[derive(Clone)]
struct Files {
    host: PathBuf,
    inside: PathBuf,
}

impl Files {
    /// Replaces the file whole, since a provider may be reading it. Returns its path for the job.
    fn write(&self, extension: &str, text: impl AsRef<[u8]>) -> io::Result<String> {
        let draft = self.host.with_extension("draft");
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(text.as_ref())?;
        fs::rename(draft, self.host.with_extension(extension))?;
        Ok(self.inside.with_extension(extension).to_string_lossy().into_owned())
    }
}

/// How the providers of one cloud find one sign-in.
struct Wiring {
    /// For when it is the cloud's only one. Providers prefer these to their own settings.
    alone: Vec<(&'static str, String)>,
    /// For the one without an alias, beside others.
    beside: Vec<(&'static str, String)>,
    /// Its entry in the variable `tfc_CLOUD_dynamic_credentials`.
    entry: Value,
    /// Stored credentials that would be used in its place.
    rivals: &'static [&'static str],
}

fn failed(summary: &str, detail: String) -> Halt {
    Halt::Failed(Problem::new(ProblemCode::IdentityFailed, summary, detail))
}

async fn refresh(client: JobClient, mask: Mask, files: Files, audience: String, lifetime: Duration) {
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
pub(crate) async fn provide(task: Task<'_>, env: &mut Env) -> Result<()> {
    let Task { executor, job, client, stage, transcript, identity, .. } = task;
    let logins = identity::logins_of(&job.variables, job.kind).map_err(|why| {
        failed("The variables for cloud access are not complete", format!("{why} Correct that, then start a new run."))
    })?;
    let mut variables = BTreeMap::<_, Value>::new();
    for (number, login @ Login { alias, audience, cloud }) in logins.iter().enumerate() {
        let name = Path::new(stage::INPUTS).join(format!("identity-{number}"));
        let files = Files { host: stage.host(&name), inside: stage.inside(name) };
        let issued = client.identity_token(audience).await?;
        transcript.mask.add([issued.token.clone()])?;
        transcript.say(&format!("{}: {}", describe(login), issued.subject));
        let wiring = match cloud {
            Cloud::Other => {
                env.insert(
                    format!("TFC_WORKLOAD_IDENTITY_TOKEN{}{alias}", if alias.is_empty() { "" } else { "_" }),
                    issued.token,
                );
                continue;
            }
            Cloud::Vault(vault) => {
                let session = vault::Session::open(vault, &issued.token, executor.config.options.guard()).await;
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
                transcript.mask.add([session.token.clone()])?;
                identity.keep_up(session.clone().keep_alive());
                session.wiring(&files)?
            }
            _ => {
                let token_file = files.write("jwt", &issued.token)?;
                let lifetime = Duration::from_secs(issued.lifetime_seconds);
                identity.keep_up(refresh(
                    client.clone(),
                    transcript.mask.clone(),
                    files.clone(),
                    audience.clone(),
                    lifetime,
                ));
                clouds::wiring(cloud, &files, token_file, &job.run.to_string())?
            }
        };
        for rival in wiring.rivals.iter().filter(|rival| env.contains_key(**rival)) {
            transcript.warn(&format!("{rival} is set too, and the provider may use that instead. Remove it."));
        }
        let is_alone = logins.iter().filter(|other| other.cloud.title() == cloud.title()).count() == 1;
        let variable = variables.entry(cloud.title().to_lowercase()).or_insert(json!({"default": null, "aliases": {}}));
        if alias.is_empty() {
            env.extend(
                if is_alone { wiring.alone } else { wiring.beside }
                    .into_iter()
                    .map(|(key, value)| (key.to_owned(), value)),
            );
            variable["default"] = wiring.entry;
        } else {
            variable["aliases"][alias] = wiring.entry;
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
