//! A bare copy of each repository, so that a run fetches only what is new.

mod archive;
mod history;
mod packing;
mod serving;
mod ssh_keygen;
mod tree;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use aws_lc_rs::digest;
use furrow_outbound::Guard;
use git2::{Oid, Repository};

pub use self::history::{Refs, pull_ref};
pub use self::packing::Packed;
use crate::command::{Git, GitHome};
use crate::{Access, Address, Error};

/// A file that is missing while git writes to the mirror. Its modification time is when the last successful fetch
/// began.
const FETCHED_MARKER: &str = "settled";
/// A file whose modification time is when a fetch last found the host unavailable.
const OUTAGE_MARKER: &str = "missed";
const MAX_LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Mirrors {
    root: PathBuf,
    home: GitHome,
}

/// One repository's mirror. It is locked while this value lives, unless it came from [`Mirrors::open_unlocked`].
pub struct Mirror {
    pub(crate) path: PathBuf,
    pub(crate) address: Address,
    pub(crate) home: GitHome,
    pub(crate) lock: Option<File>,
}

/// A repository's refs, as its host has listed them.
pub struct Listing {
    text: String,
    began: SystemTime,
}

#[derive(Clone, Debug)]
pub struct Revision {
    pub commit: String,
    pub branch: Option<String>,
    pub summary: String,
    pub author: String,
}

impl Mirrors {
    /// No other process may be using `root`.
    pub fn open(root: PathBuf, guard: Guard) -> io::Result<Self> {
        Ok(Self { home: GitHome::create(root.join("home"), guard)?, root })
    }

    /// Sets how long a host may stay silent before a fetch fails.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.home.timeout = timeout;
        self
    }

    /// The path depends on the owner, so owners never share a mirror.
    fn path_of(&self, owner: &str, address: &Address) -> PathBuf {
        let key = digest::digest(&digest::SHA256, format!("{owner}\n{address}").as_bytes());
        self.root.join(hex::encode(&key.as_ref()[..16]))
    }

    /// Opens an existing mirror without waiting for its lock. Use it only for reading, which git allows during a fetch.
    pub fn open_unlocked(&self, owner: &str, address: &Address) -> Option<Mirror> {
        let path = Some(self.path_of(owner, address)).filter(|path| path.exists())?;
        Some(Mirror { path, address: address.clone(), home: self.home.clone(), lock: None })
    }

    /// Waits for the lock on `owner`'s mirror of the repository, and returns the mirror, which may be empty.
    pub async fn lock(&self, owner: &str, address: &Address) -> Result<Mirror, Error> {
        let path = self.path_of(owner, address);
        let lock = File::create(path.with_extension("lock"))?;
        // Poll the lock. A blocking wait would hold one thread for each task that waits behind a host that hangs.
        let began = Instant::now();
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                fs::TryLockError::WouldBlock => tokio::time::sleep((began.elapsed() / 4).min(MAX_LOCK_POLL)).await,
                fs::TryLockError::Error(error) => return Err(error.into()),
            }
        }

        // Start again after a fetch that was killed, because its lock files would fail every later fetch.
        if !path.join(FETCHED_MARKER).exists() {
            _ = fs::remove_dir_all(&path);
            Repository::init_bare(&path)?;
            File::create(path.join(FETCHED_MARKER))?.set_modified(SystemTime::UNIX_EPOCH)?;
        }
        Ok(Mirror { path, address: address.clone(), home: self.home.clone(), lock: Some(lock) })
    }

    /// Asks the host for the repository's refs. This takes no lock, so jobs do not wait for each other's requests.
    pub async fn list(&self, address: &Address, access: &Access) -> Result<Listing, Error> {
        list_refs(&Git::start(&self.home, address, access).await?, &self.home, address).await
    }

    /// Checks that the repository can be read, without fetching it.
    pub async fn probe(&self, address: &Address, access: &Access) -> Result<(), Error> {
        let mut git = Git::start(&self.home, address, access).await?;
        // Errors must not quote the answer. This call tests a connection, so the address may not be a git host at all.
        git.may_quote = false;
        let listed = git.run(git.command(&self.home.path).args(["ls-remote", "--", address.as_str(), "HEAD"])).await?;
        listed.map(drop).map_err(Error::Fetch)
    }
}

impl Mirror {
    pub(crate) fn repository(&self) -> Result<Repository, Error> {
        Ok(Repository::open_bare(&self.path)?)
    }

    /// Returns the folder name that `git clone` would choose for the repository.
    pub fn name(&self) -> String {
        self.address.folder_name().replace("%20", " ")
    }

    /// Returns a time before which every push is in the mirror, or `None` if it was never fetched.
    pub fn fetched_at(&self) -> Option<SystemTime> {
        self.path.join(FETCHED_MARKER).metadata().ok()?.modified().ok().filter(|&time| time != SystemTime::UNIX_EPOCH)
    }

    pub fn last_outage(&self) -> Option<SystemTime> {
        self.path.join(OUTAGE_MARKER).metadata().ok()?.modified().ok()
    }

    async fn run_fetch(&self, git: &Git, from: &Address, args: &[&str]) -> Result<(), Error> {
        let fetched_at = self.fetched_at().unwrap_or(SystemTime::UNIX_EPOCH);
        fs::remove_file(self.path.join(FETCHED_MARKER))?;
        let fetched = git.run(git.command(&self.path).args(["fetch", "--quiet", from.as_str()]).args(args)).await;
        File::create(self.path.join(FETCHED_MARKER))?.set_modified(fetched_at)?;
        fetched?.map_err(Error::Fetch).map(drop)
    }

    /// Brings the branches and tags up to date, and the ref of a pull request if `reference` names one.
    pub async fn fetch(&self, access: &Access, reference: &str) -> Result<(), Error> {
        let git = Git::start(&self.home, &self.address, access).await?;
        let (fetched, listing) =
            tokio::join!(self.fetch_refs(&git, reference), list_refs(&git, &self.home, &self.address));
        let listing = fetched.and(listing);
        if listing.as_ref().is_err_and(Error::is_outage) {
            File::create(self.path.join(OUTAGE_MARKER))?.set_modified(SystemTime::now())?;
        }
        self.note_fetched(&listing?)
    }

    /// Like [`Self::fetch`], but it does not connect if the refs are those of `listing` already.
    pub async fn fetch_if_changed(&self, access: &Access, reference: &str, listing: &Listing) -> Result<(), Error> {
        if !self.matches_listing(&listing.text, &mirrored_prefixes(reference)) {
            self.fetch_refs(&Git::start(&self.home, &self.address, access).await?, reference).await?;
        }
        self.note_fetched(listing)
    }

    /// Whether the refs that begin with one of `prefixes` are as `ls-remote` has listed them.
    fn matches_listing(&self, listing: &str, prefixes: &[&str]) -> bool {
        let is_mirrored = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with("^{}");
        let is_listed = |line: &&str| line.split_once('\t').is_some_and(|(_, name)| is_mirrored(name));
        let listed = BTreeSet::from_iter(listing.lines().filter(is_listed).map(str::to_owned));
        let Ok(repository) = self.repository() else { return false };
        let refs = repository.references().into_iter().flatten().flatten();
        let refs =
            refs.filter_map(|it| Some((it.target()?, it.name().ok().filter(|name| is_mirrored(name))?.to_owned())));
        listed == refs.map(|(id, name)| format!("{id}\t{name}")).collect()
    }

    async fn fetch_refs(&self, git: &Git, reference: &str) -> Result<(), Error> {
        let patterns = Vec::from_iter(mirrored_prefixes(reference).iter().map(|it| format!("+{it}*:{it}*")));
        let args = Vec::from_iter(["--prune"].into_iter().chain(patterns.iter().map(String::as_str)));
        self.run_fetch(git, &self.address, &args).await
    }

    /// Stores the default branch of `listing`, and its time as that of the last fetch.
    fn note_fetched(&self, listing: &Listing) -> Result<(), Error> {
        let default = listing.text.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
        self.repository()?.reference_symbolic("HEAD", default.unwrap_or("refs/heads/no/default"), true, "")?;
        Ok(File::create(self.path.join(FETCHED_MARKER))?.set_modified(listing.began)?)
    }

    /// Fetches one commit or ref from any repository, such as a fork, without creating a ref for it.
    pub async fn fetch_commits(&self, from: &Address, reference: &str, access: &Access) -> Result<(), Error> {
        let is_ref = reference.starts_with("refs/") && git2::Reference::is_valid_name(reference);
        if !is_ref && !is_commit_id(reference) {
            return Err(Error::Fetch(format!("{reference} is not the name of a ref.")));
        }
        self.run_fetch(&Git::start(&self.home, from, access).await?, from, &["--no-tags", reference]).await
    }

    pub fn default_branch(&self) -> Result<String, Error> {
        let repository = self.repository()?;
        let head = repository.find_reference("HEAD")?;
        let target = String::from_utf8_lossy(head.symbolic_target_bytes().unwrap_or_default());
        Ok(target.trim_start_matches("refs/heads/").to_owned())
    }

    /// Finds the commit that a branch, tag or commit id means. An empty reference means the default branch.
    ///
    /// With `pinned`, returns that commit instead, provided that it is still in the reference's history.
    pub fn resolve(&self, reference: &str, pinned: Option<&str>) -> Result<Revision, Error> {
        let repository = self.repository()?;
        let name = if reference.is_empty() { &format!("refs/heads/{}", self.default_branch()?) } else { reference };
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
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().filter(|&c| c != '\0').take(200).collect();
        Ok(Revision {
            commit: commit.id().to_string(),
            branch,
            summary: text(commit.summary_bytes().unwrap_or_default()),
            author: text(commit.author().name_bytes()),
        })
    }
}

fn mirrored_prefixes(reference: &str) -> Vec<&str> {
    // A pull request's ref is fetched by pattern too, so that a deleted ref is pruned and causes no error.
    ["refs/heads/", "refs/tags/"].into_iter().chain(reference.starts_with("refs/pull/").then_some(reference)).collect()
}

async fn list_refs(git: &Git, home: &GitHome, address: &Address) -> Result<Listing, Error> {
    let (began, mut command) = (SystemTime::now(), git.command(&home.path));
    // The first version of the protocol has the refs in its first answer, which saves a round trip.
    command.args(["-c", "protocol.version=0", "ls-remote", "--symref", "--", address.as_str()]);
    Ok(Listing { text: git.run(&mut command).await?.map_err(Error::Fetch)?, began })
}

fn is_commit_id(name: &str) -> bool {
    name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the commit that `name` stands for, and the branch if it names one.
///
/// A name that is both a branch and a tag is refused if their commits differ. Otherwise someone who may push tags could
/// impersonate a protected branch, or the reverse.
fn find(repository: &Repository, name: &str) -> Result<Option<(Oid, Option<String>)>, Error> {
    let candidates = match name {
        _ if is_commit_id(name) => Vec::new(),
        _ if name.starts_with("refs/") => vec![name.to_owned()],
        _ => vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
    };
    let commit_of = |whole: &String| Some(repository.find_reference(whole).ok()?.peel_to_commit().ok()?.id());
    match Vec::from_iter(candidates.iter().filter_map(|whole| Some((commit_of(whole)?, whole))))[..] {
        [(one, _), (other, _)] if one != other => return Err(Error::Ambiguous(name.to_owned())),
        [(commit, whole), ..] => return Ok(Some((commit, whole.strip_prefix("refs/heads/").map(str::to_owned)))),
        [] => {}
    }
    let Some(commit) = repository.find_commit_by_prefix(name).ok().filter(|_| name.len() >= 7) else {
        return Ok(None);
    };
    // Accept the commit only if a branch or tag leads to it. The mirror also holds commits that the repository has
    // dropped, and those of forks.
    let refs = repository.references()?.flatten().filter(|reference| reference.is_branch() || reference.is_tag());
    let mut tips = refs.filter_map(|reference| reference.peel_to_commit().ok());
    Ok(tips.any(|tip| leads_to(repository, tip.id(), commit.id())).then(|| (commit.id(), None)))
}

fn leads_to(repository: &Repository, tip: Oid, commit: Oid) -> bool {
    tip == commit || repository.graph_descendant_of(tip, commit).unwrap_or(false)
}
