//! Installs a root module's modules ahead of `init`, side by side and from the executor's cache.
//!
//! The engine accepts a module that its manifest lists with the same source and a fitting version. So whatever cannot be
//! installed here, for any reason, is left out of the manifest, and the engine fetches it or reports why it cannot.
//!
//! Invariant: the cache holds only what the executor itself has downloaded. Each job asks the host again, with its own
//! credentials, which commit or version a source stands for.

mod git;
mod registry;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Component, Path, PathBuf};

use furrow_model::ProblemCode;
use furrow_model::code::configuration::ModuleCall;
use furrow_model::modules::source::{self, Package, RemoteSource};
use futures::future::join_all;
use tokio::sync::Semaphore;

pub(crate) use self::registry::ModuleServices;
use super::commands::Env;
use super::module::{self, ManifestEntry};
use super::task::Task;
use crate::base::error::{Result, fail};
use crate::base::private_dir::remove_tree;
use crate::base::workflow;

const FOLDER: &str = ".terraform/modules";
/// The modules beyond these limits are left to the engine. The depth also ends a module that calls itself.
const MAX_MODULES: usize = 2000;
const MAX_DEPTH: usize = 20;
const CONCURRENT_FETCHES: usize = 12;

/// The reason why a module is left to the engine.
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A module whose own calls are to be installed. Its paths are relative to the root module.
#[derive(Clone)]
struct Caller {
    key: String,
    dir: PathBuf,
    /// The folder of the downloaded package that the module is part of.
    package: Option<PathBuf>,
}

struct Installer<'a> {
    task: Task<'a>,
    env: &'a Env,
    /// The root module's folder, relative to the job root.
    root: &'a Path,
    /// The same folder on the executor's disk, with its links resolved.
    real_root: PathBuf,
    repositories: git::Repositories,
    fetches: Semaphore,
    /// The calls of each folder, or `None` if they are not certain.
    calls: RefCell<HashMap<PathBuf, Option<Vec<ModuleCall>>>>,
    manifest: RefCell<Vec<ManifestEntry>>,
    /// A module whose host has not answered, and the message about that.
    unanswered: RefCell<Option<(String, String)>>,
    count: Cell<usize>,
}

/// Whether the job has a variable or a script that could change where the engine fetches from, or with which rights.
fn has_own_way_to_fetch(Task { services, job, .. }: Task<'_>) -> bool {
    let is_about_fetching = |key: &str| {
        let key = key.to_ascii_uppercase();
        ["GIT_", "SSH_", "SSL_", "XDG_CONFIG", "NETRC"].iter().any(|prefix| key.starts_with(prefix))
            || key.ends_with("_PROXY")
            || key == "PATH"
    };
    let given = job.variables.iter().filter(|it| it.category == furrow_model::variables::Category::Env);
    // The executor's own fetches use the proxies and certificates that it passes on, but none of git's other settings.
    let mut passed = services.config.options.pass_env.iter();
    workflow::has_scripts(job)
        || given.map(|it| it.key.as_str()).any(is_about_fetching)
        || passed.any(|name| name.starts_with("GIT_") && !name.starts_with("GIT_SSL_CA"))
}

/// Installs what it can, and returns whether that is every module. Call it before any process of the job has run.
pub(crate) async fn install(task: Task<'_>, root: &Path, env: &Env) -> Result<bool> {
    let installer = Installer {
        task,
        env,
        root,
        real_root: task.dirs.confined(root)?,
        repositories: git::Repositories::default(),
        fetches: Semaphore::new(CONCURRENT_FETCHES),
        calls: RefCell::default(),
        manifest: RefCell::new(vec![ManifestEntry { dir: ".".into(), ..ManifestEntry::default() }]),
        unanswered: RefCell::default(),
        count: Cell::new(0),
    };
    let caller = Caller { key: String::new(), dir: PathBuf::new(), package: None };
    if installer.calls_in(&caller.dir).is_some_and(|calls| calls.is_empty()) {
        return Ok(true);
    }
    // An upload may come with modules, and Terragrunt fetches them with settings of its own.
    if task.job.spec.terragrunt || installer.real_root.join(".terraform").symlink_metadata().is_ok() {
        return Ok(false);
    }
    fs::create_dir_all(installer.real_root.join(FOLDER))?;
    let is_complete = installer.install_calls_of(caller).await;
    // The engine would wait for that host without a time limit.
    if let Some((name, why)) = installer.unanswered.take() {
        return Err(fail(ProblemCode::RepositoryUnreachable, format!("The module {name} cannot be fetched"), why));
    }
    let mut modules = installer.manifest.take();
    modules.sort_by(|a, b| a.key.cmp(&b.key));
    fs::write(installer.real_root.join(module::MANIFEST), serde_json::json!({"Modules": modules}).to_string())?;
    Ok(is_complete)
}

/// Joins two relative paths without looking at the disk. The result begins with `..` only if it must.
fn join(base: &Path, relative: &str) -> PathBuf {
    let mut joined = PathBuf::new();
    for step in base.join(relative).components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir if joined.file_name().is_some() => _ = joined.pop(),
            step => joined.push(step),
        }
    }
    joined
}

impl Installer<'_> {
    fn calls_in(&self, dir: &Path) -> Option<Vec<ModuleCall>> {
        let read = || {
            let files = module::read(self.task.job.spec.engine, self.task.dirs, &self.root.join(dir));
            let calls = Vec::from_iter(files.iter().flat_map(|(_, facts)| facts.module_calls.clone()));
            // A name that occurs twice is a mistake, or is changed by an override file.
            let are_unique = BTreeSet::from_iter(calls.iter().map(|call| &call.name)).len() == calls.len();
            (are_unique && files.iter().all(|(_, facts)| !facts.is_partial)).then_some(calls)
        };
        self.calls.borrow_mut().entry(dir.to_owned()).or_insert_with(read).clone()
    }

    /// Returns whether all modules below `caller` are installed.
    async fn install_calls_of(&self, caller: Caller) -> bool {
        let Some(calls) = self.calls_in(&caller.dir) else { return false };
        let install = async |call: &ModuleCall| match self.install_call(&caller, call).await {
            Ok(called) => Box::pin(self.install_calls_of(called)).await,
            Err(why) => {
                if why.to_string().contains("without an answer") {
                    self.unanswered.replace(Some((call.name.clone(), why.to_string())));
                }
                tracing::debug!("The module {} is left to the engine: {why}", call.name);
                false
            }
        };
        join_all(calls.iter().map(install)).await.into_iter().all(|is_installed| is_installed)
    }

    async fn install_call(&self, caller: &Caller, call: &ModuleCall) -> Result<Caller, Failure> {
        let key = if caller.key.is_empty() { call.name.clone() } else { format!("{}.{}", caller.key, call.name) };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        self.count.update(|count| count + 1);
        if call.name.is_empty() || !call.name.bytes().all(is_plain) {
            return Err("its name is unusual".into());
        } else if self.count.get() > MAX_MODULES || key.matches('.').count() >= MAX_DEPTH {
            return Err("there are too many modules".into());
        }
        let mut entry = ManifestEntry { key: key.clone(), source: call.source.clone(), ..ManifestEntry::default() };
        let called = if source::is_local(&call.source) && call.version.is_none() {
            let called = Caller { key, dir: join(&caller.dir, &call.source), package: caller.package.clone() };
            self.check_folder(&called)?;
            called
        } else {
            let package = Path::new(FOLDER).join(&key);
            let fetched = self.fetch(call, &mut entry, Caller { key, dir: package.clone(), package: Some(package) });
            fetched.await.inspect_err(|_| remove_tree(&self.real_root.join(FOLDER).join(&entry.key)))?
        };
        entry.dir = called.dir.to_str().filter(|dir| !dir.is_empty()).unwrap_or(".").to_owned();
        self.manifest.borrow_mut().push(entry);
        Ok(called)
    }

    /// Requires a folder that is inside its package, and is reached without a link, which the engine would resolve.
    fn check_folder(&self, module: &Caller) -> Result<(), Failure> {
        let real = self.task.dirs.confined(self.root.join(&module.dir))?;
        let is_direct = real.is_dir() && real == join(&self.real_root, &module.dir.to_string_lossy());
        let is_inside = module.package.as_ref().is_none_or(|package| module.dir.starts_with(package));
        if is_direct && is_inside { Ok(()) } else { Err("its folder is a link, or is outside its package".into()) }
    }

    /// Fetches the package into the folder of `module`. Returns the called module, which may be in a folder below that.
    async fn fetch(&self, call: &ModuleCall, entry: &mut ManifestEntry, mut module: Caller) -> Result<Caller, Failure> {
        let (task, target) = (self.task, self.real_root.join(&module.dir));
        let source = RemoteSource::parse(&call.source, task.job.spec.engine).filter(|_| !has_own_way_to_fetch(task));
        let source = source.ok_or("its source is not of a kind that is cached")?;
        let _permit = self.fetches.acquire().await?;
        let (location, release) = match (&source.package, &call.version) {
            (Package::Registry { host, path }, constraint) => {
                let release = registry::resolve(task, self.env, host, path, constraint.as_deref()).await?;
                // The manifest's readers expect the host, which the code may leave out.
                let folder = if source.folder.is_empty() { String::new() } else { format!("//{}", source.folder) };
                (entry.source, entry.version) = (format!("{host}/{}{folder}", path.join("/")), release.version.clone());
                module.dir = join(&module.dir, &release.location.folder);
                (release.location.package.clone(), Some(release))
            }
            (package, None) => (package.clone(), None),
            (_, Some(_)) => return Err("it has a version, but is not from a registry".into()),
        };
        let commit = match (location, release) {
            (Package::Git { address, reference }, _) => {
                format!(" at {}", self.repositories.check_out(task, &address, &reference, &target).await?)
            }
            (Package::Archive(url), Some(release)) => {
                release.unpack(task, &url, &target).await.map(|()| String::new())?
            }
            _ => return Err("it has neither a version nor a commit by which to cache it".into()),
        };
        module.dir = join(&module.dir, &source.folder);
        self.check_folder(&module)?;
        task.log.info(&format!(
            "Module {}: {}{commit}",
            entry.key,
            [&*entry.source, &entry.version].join(" ").trim_end()
        ));
        Ok(module)
    }
}
