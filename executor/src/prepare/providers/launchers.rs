//! Saves the engine from hashing a large provider again in each of its commands.
//!
//! The executor checks the provider against the lock file itself, once. The engine then gets a short launcher in its
//! place, whose hash is added to the job's lock file. The launcher names the provider's hash, so the engine's own check
//! still ties an apply to the provider that planned.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::code::providers::{LOCK_FILE, add_hashes, read_lock};
use furrow_model::protocol::{Code, Isolation};
use furrow_model::run::lifecycle::StepKind;
use furrow_tools::PLATFORM;
use furrow_tools::providers::content_hash;
use rustix::fs::Access;
use tokio::sync::Mutex;
use walkdir::WalkDir;

use super::JobProviders;
use crate::base::{dirs, workflow};
use crate::prepare::task::Task;
use crate::prepare::{checkout, module};

/// A provider of fewer bytes than this gets no launcher, because hashing it takes less time than starting it.
const LARGE: u64 = 64 << 20;
/// Tells a launcher where the job's inputs are. A launcher that held the path itself could hash differently per run.
const INPUTS_VARIABLE: &str = "FURROW_INPUTS";
/// Names a copy of the lock file without the launchers' hashes, which the first launcher to start moves into place. By
/// then the engine has read the lock file, and has not yet evaluated any code that could read it too.
pub(crate) const LOCK_FILE_VARIABLE: &str = "FURROW_LOCK_FILE";
/// Setting this variable turns launchers off.
const OPT_OUT_VARIABLE: &str = "FURROW_NO_LAUNCHERS";

type Env = BTreeMap<String, String>;

/// The inode, length and change time of each file.
type Stamps = Vec<(u64, u64, i64, i64)>;

fn stamps(package: &Path) -> Stamps {
    let files = WalkDir::new(package).follow_links(true).sort_by_file_name().into_iter().flatten();
    files.flat_map(|file| file.metadata()).map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).collect()
}

/// Caches the hashes of the packages in `--provider-mirror`, for as long as their files stay the same.
#[derive(Default)]
pub(crate) struct MirrorHashes(Mutex<HashMap<PathBuf, (Stamps, String)>>);

impl MirrorHashes {
    async fn of(&self, package: &Path, stamps: Stamps) -> io::Result<String> {
        let mut known = self.0.lock().await;
        if let Some((_, hash)) = known.get(package).filter(|(earlier, _)| *earlier == stamps) {
            return Ok(hash.clone());
        }
        let hash = content_hash(package)?;
        known.insert(package.to_owned(), (stamps, hash.clone()));
        Ok(hash)
    }
}

fn allows_launchers(Task { services, job, .. }: Task<'_>, env: &Env) -> bool {
    // A launcher is a shell script, and a shell may drop variables with other characters in their names.
    let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    // Without a sandbox, a job could change the provider after the check. Scripts and Terragrunt may read or copy the
    // edited lock file.
    services.sandbox.level() != Isolation::None
        && !workflow::has_scripts(job)
        && !job.spec.terragrunt
        && env.keys().all(is_plain)
        && !env.contains_key(OPT_OUT_VARIABLE)
        && Path::new("/bin/sh").exists()
}

/// Writes a launcher into `draft` for each program of the package. `linked` is the package's path in the inputs.
/// Returns whether the launchers can be run, which they cannot on a disk mounted with `noexec`.
fn write_launchers(draft: &Path, package: &Path, linked: &Path, hash: &str) -> io::Result<bool> {
    fs::create_dir(draft)?;
    let mut can_run = false;
    for name in package.read_dir()?.flatten().map(|file| file.file_name()) {
        if name.as_encoded_bytes().starts_with(b"terraform-provider-") {
            let (launcher, program) = (draft.join(&name), linked.join(&name).to_string_lossy().replace('\'', r"'\''"));
            let restore = format!(
                "[ ! -e \"${LOCK_FILE_VARIABLE}\" ] || command -p mv -f \"${LOCK_FILE_VARIABLE}\" {LOCK_FILE} 2>/dev/null"
            );
            fs::write(
                &launcher,
                format!("#!/bin/sh\n{restore}\nexec \"${INPUTS_VARIABLE}\"/'{program}' \"$@\" # {hash}\n"),
            )?;
            fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
            can_run = rustix::fs::access(&launcher, Access::EXEC_OK).is_ok();
        }
    }
    Ok(can_run)
}

/// Makes git ignore changes to the lock file, so that adding a launcher's hash does not affect code that runs
/// `git describe --dirty`.
///
/// Call it before any process of the job has run, because it reads the checkout's index.
pub(crate) fn hide_lock_file_from_git(task: Task<'_>, variables: &Env, root: &Path) -> io::Result<()> {
    let Task { job, dirs, .. } = task;
    let applies = matches!(job.spec.code, Code::Repository(_)) && allows_launchers(task, variables);
    let Some(file) = dirs.confined_file(root.join(LOCK_FILE)).filter(|_| applies) else { return Ok(()) };
    let top = dirs.confined(checkout::root(job))?;
    file.strip_prefix(&top).map_or(Ok(()), |name| furrow_git::assume_unchanged(&top, name).map_err(io::Error::other))
}

impl JobProviders {
    /// Replaces large providers with launchers. An apply uses exactly the launchers that its plan used.
    ///
    /// Call it after the store's providers have been added. `variables` is the engine's whole environment, and `env` is
    /// the job's part of it, which gets the variable that launchers need.
    pub async fn use_launchers(
        &mut self,
        task: Task<'_>,
        variables: &Env,
        root: &Path,
        env: &mut Env,
    ) -> io::Result<()> {
        let Task { services, job, dirs, .. } = task;
        let lock = root.join(LOCK_FILE);
        let text = module::read_text(dirs, &lock).filter(|_| allows_launchers(task, variables));
        let Some(text) = text else { return Ok(()) };
        let mut added = BTreeMap::new();
        for (number, (address, locked)) in read_lock(&text, job.spec.engine).into_iter().enumerate() {
            let offered = dirs.host(dirs::PROVIDERS).join(format!("{address}/{}/{PLATFORM}", locked.version));
            let Ok(package) = offered.read_link() else { continue };
            let stamps = stamps(&package);
            if stamps.iter().map(|stamp| stamp.1).sum::<u64>() < LARGE {
                continue;
            }
            let hash = match self.packages.iter().find(|stored| stored.path() == package) {
                Some(stored) => stored.content_hash.clone(),
                None => services.mirror_hashes.of(&package, stamps).await?,
            };
            let whole = PathBuf::from(format!("provider-{}", address.parts().join("+")));
            let draft = dirs.host(dirs::INPUTS).join(format!("launchers-{number}"));
            // If the lock file does not list this hash, leave the provider in place for the engine to refuse.
            if !locked.hashes.contains(&hash) || !write_launchers(&draft, &package, &whole, &hash)? {
                continue;
            }
            let own_hash = content_hash(&draft)?;
            if job.kind == StepKind::Plan || locked.hashes.contains(&own_hash) {
                symlink(&package, dirs.host(dirs::INPUTS).join(whole))?;
                fs::remove_file(&offered)?;
                fs::rename(draft, offered)?;
                added.insert(address, own_hash);
            }
        }
        let Some(file) = dirs.confined_file(lock).filter(|_| !added.is_empty()) else { return Ok(()) };
        self.launcher_hashes = added.values().cloned().collect();
        env.insert(INPUTS_VARIABLE.into(), dirs.inside(dirs::INPUTS).to_string_lossy().into_owned());
        if let Some(edited) = add_hashes(&text, job.spec.engine, &added).filter(|_| job.kind == StepKind::Plan) {
            fs::write(&file, edited)?;
        }
        Ok(())
    }
}
