//! Checks modules out of the executor's mirrors of their repositories.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use furrow_git::{Address, Destination, Listing};
use furrow_model::protocol::Code;
use tokio::sync::OnceCell;

use super::Failure;
use crate::prepare::checkout;
use crate::prepare::task::Task;

/// The refs of the repositories that one job has asked for, by address. Many modules often share a repository.
#[derive(Default)]
pub(super) struct Repositories(RefCell<HashMap<String, SharedListing>>);

type SharedListing = Rc<OnceCell<Result<Listing, String>>>;

impl Repositories {
    /// Makes the equivalent of a clone at `reference` in `target`. Returns the start of the commit's id.
    pub async fn check_out(
        &self,
        task: Task<'_>,
        address: &str,
        reference: &str,
        target: &Path,
    ) -> Result<String, Failure> {
        let (Task { services, job, .. }, access) = (task, checkout::access(task));
        let address =
            Some(Address::parse(address)?).filter(|address| !address.is_local()).ok_or("it is a local path")?;
        // This request also proves that this job may read the repository, whichever job has filled the mirror.
        let listing = self.0.borrow_mut().entry(address.to_string()).or_default().clone();
        let list = async || services.mirrors.list(&address, &access).await.map_err(|error| error.to_string());
        let listing = listing.get_or_init(list).await.as_ref().map_err(String::clone)?;

        let connection = if let Code::Repository(source) = &job.spec.code { source.connection } else { None };
        let owner = format!("modules {} {connection:?} {:?}", job.organization_id, job.git_prefixes);
        let mirror = services.mirrors.lock(&owner, &address).await?;
        mirror.fetch_if_changed(&access, reference, listing).await?;
        let revision = mirror.resolve(reference, None)?;
        mirror.check_out(&revision, Destination { root: target, submodules: false, cache: None }, &access).await?;
        // The code of a run must not make git fetch submodules outside the sandbox.
        if target.join(".gitmodules").symlink_metadata().is_ok() {
            return Err("it has submodules".into());
        }
        Ok(revision.commit.chars().take(10).collect())
    }
}
