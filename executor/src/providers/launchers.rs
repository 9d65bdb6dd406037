//! Spares the engine from hashing a large provider anew in each of its commands.
//!
//! The executor checks the provider against the lock file itself, once. The engine then gets a two-line launcher in its
//! place, whose hash is added to the job's lock file. The launcher names the provider's hash, so the engine's own check
//! still ties an apply to the provider that planned.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::{Code, Isolation};
use furrow_model::providers::{LOCK_FILE, add_hashes, read_lock};
use furrow_tools::PLATFORM;
use furrow_tools::providers::content_hash;
use rustix::fs::Access;
use tokio::sync::Mutex;
use walkdir::WalkDir;

use crate::context::{Context, Task};
use crate::{checkout, module, scripts, stage};

/// Below this, hashing takes less time than starting the provider.
const LARGE: u64 = 64 << 20;
/// Says where the stage's inputs are. With that path in it, a launcher's hash could differ from run to run.
const INPUTS_VARIABLE: &str = "FURROW_INPUTS";
/// For code that reads its own lock file.
const OPT_OUT_VARIABLE: &str = "FURROW_NO_LAUNCHERS";

/// The inode, length and change time of each file.
type Stamps = Vec<(u64, u64, i64, i64)>;

fn stamps(package: &Path) -> Stamps {
    let files = WalkDir::new(package).follow_links(true).sort_by_file_name().into_iter().flatten();
    files.flat_map(|file| file.metadata()).map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).collect()
}

/// Those of the packages of `--provider-mirror`, for as long as their files stay the same.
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

fn is_suitable(Task { executor, job, .. }: Task<'_>, env: &BTreeMap<String, String>) -> bool {
    // A shell may drop the others from the provider's environment.
    let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    // Without a sandbox, a job can change the provider. Scripts and Terragrunt may look at the lock file, or copy it.
    executor.sandbox.level() != Isolation::None
        && !scripts::has_any(job)
        && !job.spec.terragrunt
        && env.keys().all(is_plain)
        && !env.contains_key(OPT_OUT_VARIABLE)
        && Path::new("/bin/sh").exists()
}

/// Fills `draft` with a launcher for each program of the package, which is `linked` among the inputs. Returns whether
/// they can be run, which takes a disk without `noexec`.
fn write_launchers(draft: &Path, package: &Path, linked: &Path, hash: &str) -> io::Result<bool> {
    fs::create_dir(draft)?;
    let mut can_run = false;
    for name in package.read_dir()?.flatten().map(|file| file.file_name()) {
        if name.as_encoded_bytes().starts_with(b"terraform-provider-") {
            let (launcher, program) = (draft.join(&name), linked.join(&name).to_string_lossy().replace('\'', r"'\''"));
            fs::write(&launcher, format!("#!/bin/sh\nexec \"${INPUTS_VARIABLE}\"/'{program}' \"$@\" # {hash}\n"))?;
            fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
            can_run = rustix::fs::access(&launcher, Access::EXEC_OK).is_ok();
        }
    }
    Ok(can_run)
}

impl Context<'_> {
    /// Code may ask `git describe --dirty`, and a launcher's hash must not change the answer.
    ///
    /// Call it before any process of the job has run, since it reads the checkout's index.
    pub fn overlook_lock_file(&self, root: &Path) -> io::Result<()> {
        let Task { job, stage, .. } = self.task;
        let applies = matches!(job.spec.code, Code::Repository(_)) && is_suitable(self.task, &self.variables());
        let Some(file) = stage.confined_file(root.join(LOCK_FILE)).filter(|_| applies) else { return Ok(()) };
        let top = stage.confined(checkout::root(job))?;
        file.strip_prefix(&top).map_or(Ok(()), |name| furrow_vcs::overlook(&top, name).map_err(io::Error::other))
    }

    /// Call it once the store's providers are on offer. An apply uses the launchers that its plan has used.
    pub async fn use_launchers(&mut self, root: &Path) -> io::Result<()> {
        let Task { executor, job, stage, .. } = self.task;
        let lock = root.join(LOCK_FILE);
        let text = module::read_text(stage, &lock).filter(|_| is_suitable(self.task, &self.variables()));
        let Some(text) = text else { return Ok(()) };
        let mut added = BTreeMap::new();
        for (number, (address, locked)) in read_lock(&text, job.spec.engine).into_iter().enumerate() {
            let offered = stage.host(stage::PROVIDERS).join(format!("{address}/{}/{PLATFORM}", locked.version));
            let Ok(package) = offered.read_link() else { continue };
            let stamps = stamps(&package);
            if stamps.iter().map(|stamp| stamp.1).sum::<u64>() < LARGE {
                continue;
            }
            let hash = match self.providers.packages.iter().find(|stored| stored.path() == package) {
                Some(stored) => stored.content_hash.clone(),
                None => executor.mirror_hashes.of(&package, stamps).await?,
            };
            let whole = PathBuf::from(format!("provider-{}", address.parts().join("+")));
            let draft = stage.host(stage::INPUTS).join(format!("launchers-{number}"));
            // What the lock file does not vouch for is left to the engine to refuse.
            if !locked.hashes.contains(&hash) || !write_launchers(&draft, &package, &whole, &hash)? {
                continue;
            }
            let own_hash = content_hash(&draft)?;
            if job.kind == StepKind::Plan || locked.hashes.contains(&own_hash) {
                symlink(&package, stage.host(stage::INPUTS).join(whole))?;
                fs::remove_file(&offered)?;
                fs::rename(draft, offered)?;
                added.insert(address, own_hash);
            }
        }
        let Some(file) = stage.confined_file(lock).filter(|_| !added.is_empty()) else { return Ok(()) };
        self.env.insert(INPUTS_VARIABLE.into(), stage.inside(stage::INPUTS).to_string_lossy().into_owned());
        if let Some(edited) = add_hashes(&text, job.spec.engine, &added).filter(|_| job.kind == StepKind::Plan) {
            fs::write(&file, edited)?;
        }
        Ok(())
    }
}
