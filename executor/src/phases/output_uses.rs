//! Tells the server which outputs of other workspaces the code uses.

use std::fs::File;
use std::path::{Path, PathBuf};

use furrow_model::code::configuration::module_files;
use furrow_model::code::terragrunt::{Files, Graph};
use furrow_model::dependencies::code::{BlockUses, names_a_data_source, read_module};
use furrow_model::dependencies::uses::OutputUses;

use crate::base::dirs::JobDirs;
use crate::base::error::Result;
use crate::context::Context;
use crate::prepare::task::Task;
use crate::prepare::{checkout, module};

struct Checkout<'a> {
    dirs: &'a JobDirs,
    root: PathBuf,
}

impl Files for Checkout<'_> {
    fn read(&self, path: &str) -> Option<String> {
        module::read_text(self.dirs, &self.root.join(path))
    }

    fn is_folder(&self, path: &str) -> bool {
        self.dirs.confined(self.root.join(path)).is_ok_and(|it| it.is_dir())
    }
}

/// Returns the files of each module that names a data source for outputs.
fn reading_modules(Task { job, dirs, .. }: Task<'_>, root: &Path) -> Vec<Vec<String>> {
    let files_in = |folder: String| {
        let (folder, all) = (root.join(&folder), module::names(dirs, &root.join(&folder)));
        let names = module_files(job.spec.engine, &all).into_iter();
        Vec::from_iter(names.filter_map(|name| module::read_text(dirs, &folder.join(name))))
    };
    let modules = module::fetched(dirs, root).into_iter().map(files_in);
    modules.filter(|files| files.iter().any(|text| names_a_data_source(text))).collect()
}

/// Reports the uses, unless the code reads no other workspace. `plan` is the output of `show -json`, if the plan has
/// succeeded.
pub(crate) async fn report(context: &Context<'_>, plan: Option<&Path>) -> Result<()> {
    let task @ Task { job, dirs, client, .. } = context.task;
    let modules = reading_modules(task, &context.root_module()?);
    if modules.is_empty() && !job.spec.terragrunt {
        return Ok(());
    }
    let checkout = Checkout { dirs, root: checkout::root(job) };
    let unit = job.spec.terragrunt.then(|| Graph::new(&checkout).unit_code(job.spec.working_directory.as_str()));
    let plan = plan.filter(|_| !modules.is_empty()).map(File::open).transpose()?;
    let read = move || {
        let mut blocks = BlockUses::new();
        let is_readable =
            modules.iter().all(|files| read_module(files.iter().map(String::as_str), &mut blocks).is_some());
        let mut uses = OutputUses::of_data_sources(&blocks, plan);
        let has_unit = unit.is_none_or(|unit| {
            let mut blocks = BlockUses::new();
            let unit = unit.filter(|unit| read_module(unit.files.iter().map(String::as_str), &mut blocks).is_some());
            unit.map(|unit| uses.add_dependencies(&blocks, &unit.folders)).is_some()
        });
        if is_readable && has_unit { uses } else { OutputUses { is_deferred: uses.is_deferred, ..OutputUses::any() } }
    };
    let uses = tokio::task::spawn_blocking(read).await.map_err(std::io::Error::from)?;
    Ok(client.report_output_uses(&uses.storable()).await?)
}
