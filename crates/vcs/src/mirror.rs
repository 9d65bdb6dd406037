//! A bare copy of each repository, so that a run fetches only what is new.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use furrow_outbound::Guard;
use git2::{Oid, Repository};

use crate::git::{self, Git};
use crate::{Address, Error};

pub struct Mirrors {
    root: PathBuf,
    guard: Guard,
}

/// A mirror that was just fetched, and that nobody else uses while this value lives.
pub struct Mirror {
    pub(crate) path: PathBuf,
    address: Address,
    git: Git,
    default_branch: Option<String>,
    lock: File,
}

#[derive(Clone, Debug)]
pub struct Revision {
    pub commit: String,
    pub branch: Option<String>,
    pub summary: String,
    pub author: String,
}

impl Mirrors {
    pub fn open(root: PathBuf, guard: Guard) -> io::Result<Self> {
        git::furnish(&root.join("home"))?;
        Ok(Self { root, guard })
    }

    /// Brings `owner`'s mirror of the repository up to date. Owners never share a mirror.
    pub async fn fetch(&self, owner: &str, address: &Address) -> Result<Mirror, Error> {
        let key = digest::digest(&digest::SHA256, format!("{owner}\n{address}").as_bytes());
        let path = self.root.join(hex::encode(&key.as_ref()[..16]));
        let lock = File::create(path.with_extension("lock"))?;
        let lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await.map_err(io::Error::from)??;

        // A fetch that was killed leaves lock files behind that would fail every later one.
        let settled = path.join("settled");
        if fs::remove_file(&settled).is_err() {
            _ = fs::remove_dir_all(&path);
            Repository::init_bare(&path)?;
        }
        let git = Git::start(&self.root.join("home"), &self.guard, address.is_local()).await?;
        let (mut fetch, mut head) = (git.command(&path), git.command(&path));
        fetch.args(["fetch", "--quiet", "--prune", "--", address.as_str()]);
        fetch.args(["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]);
        head.args(["ls-remote", "--symref", "--", address.as_str(), "HEAD"]);
        let (fetched, head) = tokio::try_join!(git.run(&mut fetch), git.run(&mut head))?;
        File::create(settled)?;

        let head = fetched.and(head).map_err(Error::Fetch)?;
        let default_branch =
            head.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        Ok(Mirror { path, address: address.clone(), git, default_branch: default_branch.map(str::to_owned), lock })
    }
}

impl Mirror {
    /// Finds what a branch, tag or commit means now. Empty is the default branch.
    ///
    /// With `pinned`, gives that commit instead, provided that the reference still leads to it.
    pub fn resolve(&self, reference: &str, pinned: Option<&str>) -> Result<Revision, Error> {
        let repository = Repository::open_bare(&self.path)?;
        let name = if reference.is_empty() { self.default_branch.as_deref().unwrap_or_default() } else { reference };
        let (commit, branch) = match (find(&repository, name)?, pinned) {
            (Some(found), None) => found,
            (Some((tip, branch)), Some(pinned)) if leads_to(&repository, tip, Oid::from_str(pinned)?) => {
                (Oid::from_str(pinned)?, branch)
            }
            (_, Some(_)) => return Err(Error::CommitGone),
            (None, None) => {
                let branches = repository.references_glob("refs/heads/*")?.flatten();
                let branches = branches.filter_map(|branch| Some(branch.shorthand().ok()?.to_owned())).collect();
                return Err(Error::RefNotFound { branches });
            }
        };
        let commit = repository.find_commit(commit)?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(200).collect();
        Ok(Revision {
            commit: commit.id().to_string(),
            branch,
            summary: text(commit.summary_bytes().unwrap_or_default()),
            author: text(commit.author().name_bytes()),
        })
    }

    /// Makes `target` what a clone of the repository at `revision` would be. It shares no file with the mirror.
    pub async fn check_out(self, revision: &Revision, target: &Path, submodules: bool) -> Result<(), Error> {
        let Self { path, address, git, lock, .. } = self;
        let mut clone = git.command(&path);
        clone.env("GIT_ALLOW_PROTOCOL", "file");
        clone.args(["clone", "--quiet", "--no-hardlinks", "--no-checkout", "--template=", "--"]).arg(&path).arg(target);
        git.run(&mut clone).await?.map_err(Error::Checkout)?;
        drop(lock);

        // Relative submodule addresses and LFS objects are found from the origin.
        Repository::open(target)?.remote_set_url("origin", address.as_str())?;
        let mut checkout = git.command(target);
        match &revision.branch {
            Some(branch) => checkout.args(["checkout", "--quiet", "--force", "-B", branch]),
            None => checkout.args(["checkout", "--quiet", "--force", "--detach"]),
        };
        git.run(checkout.args([&revision.commit, "--"])).await?.map_err(Error::Checkout)?;

        if submodules && target.join(".gitmodules").exists() {
            let mut update = git.command(target);
            update.args(["submodule", "--quiet", "update", "--init", "--recursive", "--jobs=4"]);
            git.run(&mut update).await?.map_err(Error::Submodules)?;
        }
        Ok(())
    }
}

/// The commit that `name` stands for, and the branch if it names one.
fn find(repository: &Repository, name: &str) -> Result<Option<(Oid, Option<String>)>, Error> {
    for candidate in [format!("refs/heads/{name}"), format!("refs/tags/{name}"), name.to_owned()] {
        if candidate.starts_with("refs/")
            && let Ok(reference) = repository.find_reference(&candidate)
        {
            let branch = candidate.strip_prefix("refs/heads/").map(str::to_owned);
            return Ok(Some((reference.peel_to_commit()?.id(), branch)));
        }
    }
    let Some(commit) = repository.find_commit_by_prefix(name).ok().filter(|_| name.len() >= 7) else {
        return Ok(None);
    };
    // The mirror still holds commits that the repository has dropped.
    let mut tips = repository.references()?.flatten().filter_map(|reference| reference.peel_to_commit().ok());
    Ok(tips.any(|tip| leads_to(repository, tip.id(), commit.id())).then(|| (commit.id(), None)))
}

fn leads_to(repository: &Repository, tip: Oid, commit: Oid) -> bool {
    tip == commit || repository.graph_descendant_of(tip, commit).unwrap_or(false)
}
