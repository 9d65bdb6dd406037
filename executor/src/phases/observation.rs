//! Observes which paths of the repository a job depends on, and reports them to the server.

use std::collections::BTreeSet;
use std::path::PathBuf;

use furrow_git::Trace;
use furrow_model::code::configuration::{self, is_configuration};
use furrow_model::code::observed::{self, Kind, MAX_PATHS, Observation, Paths, Source, ancestors, join};
use furrow_model::code::references;
use furrow_model::protocol::Code;

use crate::base::private_dir::OBSERVATION;
use crate::base::workflow;
use crate::prepare::task::Task;
use crate::prepare::{checkout, module, terragrunt};

const MAX_LINKS: usize = 16;
/// Larger files are not searched for calls of file functions.
const MAX_TEMPLATE_BYTES: u64 = 4 << 20;

pub(crate) struct Observer<'a> {
    task: Task<'a>,
    /// The checkout's path, relative to the job root.
    root: PathBuf,
    trace: Trace,
    /// The paths that were read up to the end of the plan, and whether they are known to be complete.
    planned: Option<(Paths, bool)>,
}

fn is_downloaded(path: &str) -> bool {
    path.split('/').any(|step| step == ".terraform" || step == ".terragrunt-cache")
}

/// Records a dependency on the whole tree, so that adding or removing any file in the repository starts a run.
fn note_unknown_paths(paths: &mut Paths) {
    observed::note(paths, String::new(), Kind::Tree, Source::Code);
}

impl<'a> Observer<'a> {
    /// Starts observing. Call it right before the engine starts. Returns `None` if the code is not from a repository.
    pub fn begin(task: Task<'a>) -> Option<Self> {
        let root = Some(checkout::root(task.job)).filter(|_| matches!(task.job.spec.code, Code::Repository(_)))?;
        let trace = Trace::begin(&task.dirs.host(&root));
        let trace = trace
            .inspect_err(|error| tracing::warn!(run = %task.job.run, "Its reads cannot be observed: {error}"))
            .ok()?;
        Some(Self { task, root, trace, planned: None })
    }

    /// Records `path` and every link on the way to it. Returns the path with its links resolved.
    fn note(&self, paths: &mut Paths, mut path: String, kind: Kind) -> Option<String> {
        for _ in 0..MAX_LINKS {
            let is_on_the_way =
                |(link, _): &(String, String)| *link == path || ancestors(&path).any(|above| above == link);
            let Some((link, target)) =
                ancestors(&path).flat_map(|folder| self.trace.links_in(folder)).find(is_on_the_way)
            else {
                break;
            };
            let folder = join(ancestors(&link).next()?, &target);
            paths.entry(link.clone()).or_insert((Kind::File, Source::Code));
            path = join(&folder?, path[link.len()..].trim_start_matches('/'))?;
        }
        let kind = if kind == Kind::File && self.trace.is_directory(&path) { Kind::Directory } else { kind };
        if !is_downloaded(&path) {
            observed::note(paths, path.clone(), kind, Source::Code);
        }
        Some(path)
    }

    fn exists(&self, path: &str) -> bool {
        self.task.dirs.confined(self.root.join(path)).is_ok()
    }

    /// Records the paths that a file refers to. Returns whether the file renders templates.
    fn note_references(&self, paths: &mut Paths, text: &str, module: &str, root: &str) -> bool {
        let found = references::read(text, module, root);
        // Record a mentioned path only if it is absent. If it exists, its access time shows whether it was read.
        let absent = found.mentioned.into_iter().filter(|path| !self.exists(path)).map(|path| (path, Kind::File));
        found.named.into_iter().chain(absent).for_each(|(path, kind)| _ = self.note(paths, path, kind));
        if found.has_unknown_paths {
            note_unknown_paths(paths);
        }
        found.has_templates
    }

    /// Goes through the root module in `start`, the modules that `init` has fetched, and the local ones that any of
    /// them calls. Returns whether any of them renders templates.
    fn read_modules(&self, paths: &mut Paths, start: &str) -> bool {
        let (dirs, mut has_templates) = (self.task.dirs, false);
        let fetched = module::fetched(dirs, &self.root.join(start));
        let (mut ahead, mut seen) =
            (Vec::from_iter(fetched.iter().filter_map(|folder| join(start, folder))), BTreeSet::new());
        while let Some(named) = ahead.pop() {
            let Some(folder) = self.note(paths, named, Kind::Directory).filter(|folder| seen.insert(folder.clone()))
            else {
                continue;
            };
            self.trace.links_in(&folder).into_iter().for_each(|(link, _)| _ = self.note(paths, link, Kind::File));
            for name in module::names(dirs, &self.root.join(&folder)).iter().filter(|name| is_configuration(name)) {
                let Some(file) = join(&folder, name).and_then(|file| self.note(paths, file, Kind::File)) else {
                    continue;
                };
                let text = module::read_text(dirs, &self.root.join(file)).unwrap_or_default();
                has_templates |= self.note_references(paths, &text, &folder, start);
                // Skip the local modules that a downloaded module calls, because the manifest lists them already.
                if !is_downloaded(&folder) {
                    let sources = configuration::read(name, &text).local_sources;
                    ahead.extend(sources.iter().filter_map(|source| join(&folder, source)));
                }
            }
        }
        has_templates
    }

    /// Adds the dependencies that access times cannot show, by reading the code.
    fn read_code(&self, paths: &mut Paths) {
        let Task { job, dirs, .. } = self.task;
        let opened = Vec::from_iter(paths.iter().filter(|(_, it)| it.0 == Kind::File).map(|(path, _)| path.clone()));
        let directory = job.spec.working_directory.to_string();
        if job.spec.engine_version.is_empty() {
            // The nearest version file decides, so adding one in any folder up to it would change the engine.
            let folders = [directory.as_str()].into_iter().chain(ancestors(&directory));
            for file in folders.filter_map(|folder| join(folder, job.spec.engine.version_file())) {
                if self.note(paths, file, Kind::File).is_some_and(|file| self.exists(&file)) {
                    break;
                }
            }
        }
        // A script can test for any file without opening it.
        if workflow::has_scripts(job) {
            note_unknown_paths(paths);
        }
        let Some(start) = self.note(paths, directory, Kind::Directory) else { return };
        let mut has_templates = self.read_modules(paths, &start);
        if job.spec.terragrunt {
            let cache = terragrunt::module(dirs).ok();
            let cache = cache.as_ref().and_then(|it| it.strip_prefix(&self.root).ok()?.to_str());
            has_templates |= cache.is_some_and(|cache| cache != start && self.read_modules(paths, cache));
        }
        // Templates and Terragrunt's files can call file functions too, and any file that was opened may be one.
        for file in opened.iter().filter(|file| !is_configuration(file.rsplit('/').next().unwrap_or_default())) {
            let (path, is_unit_file) = (self.root.join(file), job.spec.terragrunt && file.contains(".hcl"));
            let size = || dirs.confined_file(&path).and_then(|it| it.metadata().ok()).map(|it| it.len());
            if (has_templates || is_unit_file) && size().is_some_and(|size| size <= MAX_TEMPLATE_BYTES) {
                let text = module::read_text(dirs, &path).unwrap_or_default();
                if is_unit_file || text.contains("${") || text.contains("%{") {
                    self.note_references(paths, &text, &start, &start);
                }
            }
        }
    }

    fn reads(&self, source: Source) -> Paths {
        self.trace.reads().into_iter().map(|(path, kind)| (path, (kind, source))).collect()
    }

    /// Call it right after the plan's engine has ended. Any later read is attributed to a script.
    pub fn end_plan(&mut self, has_succeeded: bool) {
        let mut paths = self.reads(Source::Plan);
        // Every engine lists its working directory. If that read is missing, the disk keeps no access times.
        let can_see = paths.values().any(|(kind, _)| *kind == Kind::Directory);
        if has_succeeded && !can_see {
            self.task.log.warn("The executor's disk keeps no access times, so what the run reads cannot be observed. Mount it without noatime.");
        }
        self.read_code(&mut paths);
        self.planned = Some((paths, has_succeeded && can_see));
    }

    /// Call it after the plan's last script. Without the report, the server runs the workspace for every change.
    pub async fn report(mut self, has_succeeded: bool) {
        let (mut paths, saw_all) = self.planned.take().unwrap_or_default();
        if workflow::has_scripts(self.task.job) {
            let later = self.reads(Source::Script).into_iter();
            later.for_each(|(path, (kind, source))| observed::note(&mut paths, path, kind, source));
        }
        let is_complete = has_succeeded && saw_all && paths.len() <= MAX_PATHS;
        self.send(paths, is_complete).await;
    }

    /// Saves what the apply and its scripts have read so far. It is sent with the job's other results.
    pub fn save_reads_of_apply(&self) {
        let paths = self.reads(Source::Apply).into_iter().take(MAX_PATHS).collect();
        _ = self.task.private_dir.save(OBSERVATION, &Observation { paths, is_complete: false });
    }

    async fn send(&self, paths: Paths, is_complete: bool) {
        let Task { job, client, .. } = self.task;
        let paths = paths.into_iter().take(MAX_PATHS).collect();
        if let Err(error) = client.report_observation(&Observation { paths, is_complete }).await {
            tracing::warn!(run = %job.run, "The server did not take the paths that were read. {error}");
        }
    }
}
