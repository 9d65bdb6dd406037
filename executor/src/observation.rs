//! Telling the server which paths of the repository a job depends on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use furrow_model::configuration::{self, is_configuration};
use furrow_model::lifecycle::StepKind;
use furrow_model::observed::{Kind, MAX_PATHS, Observation, Paths, Source, ancestors, join, named_in};
use furrow_model::protocol::Code;
use furrow_vcs::Trace;

use crate::context::Task;
use crate::{checkout, module};

const MAX_LINKS: usize = 16;

pub(crate) struct Observer<'a> {
    task: Task<'a>,
    /// From the stage.
    root: PathBuf,
    trace: Trace,
}

impl<'a> Observer<'a> {
    /// Call it last before the engine starts. `None` without a repository.
    pub fn begin(task: Task<'a>) -> Option<Self> {
        let root = Some(checkout::root(task.job)).filter(|_| matches!(task.job.spec.code, Code::Repository(_)))?;
        let trace = Trace::begin(&task.stage.host(&root));
        let trace = trace
            .inspect_err(|error| tracing::warn!(run = %task.job.run, "Its reads cannot be observed: {error}"))
            .ok()?;
        Some(Self { task, root, trace })
    }

    /// Notes `path` with each link on the way, and where that leads. Returns the path without links.
    fn note(&self, paths: &mut Paths, mut path: String, lists: bool) -> Option<String> {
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
        let kind = if lists || self.trace.is_directory(&path) { Kind::Directory } else { Kind::File };
        if !path.split('/').any(|step| step == ".terraform") {
            paths.entry(path.clone()).or_insert((kind, Source::Code));
        }
        Some(path)
    }

    /// Goes through the root module, the modules that `init` has fetched, and the local ones that any of them calls.
    fn read_code(&self, paths: &mut Paths) {
        let Task { job, stage, .. } = self.task;
        let Some(start) = self.note(paths, job.spec.working_directory.to_string(), true) else { return };
        let fetched = module::fetched(stage, &self.root.join(&start));
        let (mut ahead, mut seen) =
            (Vec::from_iter(fetched.iter().filter_map(|folder| join(&start, folder))), BTreeSet::new());
        while let Some(named) = ahead.pop() {
            let Some(folder) = self.note(paths, named, true).filter(|folder| seen.insert(folder.clone())) else {
                continue;
            };
            self.trace.links_in(&folder).into_iter().for_each(|(link, _)| _ = self.note(paths, link, false));
            for name in module::names(stage, &self.root.join(&folder)).iter().filter(|name| is_configuration(name)) {
                let Some(file) = join(&folder, name).and_then(|file| self.note(paths, file, false)) else { continue };
                let text = module::read_text(stage, &self.root.join(Path::new(&file))).unwrap_or_default();
                named_in(&text, &folder, &start)
                    .into_iter()
                    .for_each(|(path, lists)| _ = self.note(paths, path, lists));
                // Those of a fetched module are among the fetched ones.
                if !folder.contains(".terraform/") {
                    ahead.extend(
                        configuration::read(name, &text)
                            .local_sources
                            .iter()
                            .filter_map(|source| join(&folder, source)),
                    );
                }
            }
        }
    }

    /// Call it first after the engine has ended. Without the report, the server runs the workspace for every change.
    pub async fn report(self, has_succeeded: bool) {
        let Task { job, client, transcript, .. } = self.task;
        let source = if job.kind == StepKind::Plan { Source::Plan } else { Source::Apply };
        let mut paths: Paths = self.trace.reads().into_iter().map(|(path, kind)| (path, (kind, source))).collect();
        // Every engine lists the folder that it runs in.
        let can_see = paths.values().any(|(kind, _)| *kind == Kind::Directory);
        if job.kind == StepKind::Plan {
            self.read_code(&mut paths);
            if has_succeeded && !can_see {
                transcript.warn("The executor's disk keeps no access times, so what the run reads cannot be observed. Mount it without noatime.");
            }
        }
        let is_whole = has_succeeded && can_see && paths.len() <= MAX_PATHS;
        let paths = paths.into_iter().take(MAX_PATHS).collect();
        if let Err(error) = client.observe(&Observation { paths, is_whole }).await {
            tracing::warn!(run = %job.run, "The server did not take the paths that were read. {error}");
        }
    }
}
