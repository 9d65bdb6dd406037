//! A bare copy of each repository, so that a run fetches only what is new.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use aws_lc_rs::digest;
use furrow_outbound::Guard;
use git2::{Oid, Repository};

use crate::git::{self, Git};
use crate::{Access, Address, Error};

/// Missing while git writes. Its time is that at which the last fetch that succeeded began.
const SETTLED: &str = "settled";
/// Its time is that at which a fetch last found the host away.
const MISSED: &str = "missed";

#[derive(Clone)]
pub struct Mirrors {
    root: PathBuf,
    pub(crate) guard: Guard,
}

/// Unless it came from [`Mirrors::peek`], nobody else changes it while this value lives.
pub struct Mirror {
    pub(crate) path: PathBuf,
    pub(crate) address: Address,
    pub(crate) mirrors: Mirrors,
    pub(crate) lock: Option<File>,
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
        let mirrors = Self { root, guard };
        git::furnish(&mirrors.home())?;
        _ = fs::remove_dir_all(mirrors.home().join("secrets"));
        DirBuilder::new().recursive(true).mode(0o700).create(mirrors.home().join("secrets"))?;
        Ok(mirrors)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    /// For keys, which `ssh` reads only from files.
    pub(crate) fn secret_folder(&self) -> io::Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.home().join("secrets"))
    }

    /// Owners never share a mirror.
    fn path_of(&self, owner: &str, address: &Address) -> PathBuf {
        let key = digest::digest(&digest::SHA256, format!("{owner}\n{address}").as_bytes());
        self.root.join(hex::encode(&key.as_ref()[..16]))
    }

    /// For reading alone, which git allows during a fetch.
    pub fn peek(&self, owner: &str, address: &Address) -> Option<Mirror> {
        let path = Some(self.path_of(owner, address)).filter(|path| path.exists())?;
        Some(Mirror { path, address: address.clone(), mirrors: self.clone(), lock: None })
    }

    /// Waits for `owner`'s mirror of the repository, which may be empty.
    pub async fn take(&self, owner: &str, address: &Address) -> Result<Mirror, Error> {
        let path = self.path_of(owner, address);
        let lock = File::create(path.with_extension("lock"))?;
        // Polled, or all who wait for a host that hangs would hold a thread each.
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                fs::TryLockError::WouldBlock => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
                fs::TryLockError::Error(error) => return Err(error.into()),
            }
        }

        // A fetch that was killed leaves lock files behind that would fail every later one.
        if !path.join(SETTLED).exists() {
            _ = fs::remove_dir_all(&path);
            Repository::init_bare(&path)?;
            File::create(path.join(SETTLED))?.set_modified(SystemTime::UNIX_EPOCH)?;
        }
        Ok(Mirror { path, address: address.clone(), mirrors: self.clone(), lock: Some(lock) })
    }

    /// Whether the repository can be read, without fetching it.
    pub async fn probe(&self, address: &Address, access: &Access) -> Result<(), Error> {
        let mut git = Git::start(self, address, access).await?;
        // This is how a connection is tested, so the address is not known to be a git host yet.
        git.may_quote = false;
        let listed = git.run(git.command(&self.home()).args(["ls-remote", "--", address.as_str(), "HEAD"])).await?;
        listed.map(drop).map_err(Error::Fetch)
    }
}

impl Mirror {
    pub(crate) fn repository(&self) -> Result<Repository, Error> {
        Ok(Repository::open_bare(&self.path)?)
    }

    /// The repository's own, as `git clone` would choose it.
    pub fn name(&self) -> String {
        self.address.folder_name().replace("%20", " ")
    }

    /// The mirror has all that was pushed before this time. `None` if it was never fetched.
    pub fn fetched_at(&self) -> Option<SystemTime> {
        self.path.join(SETTLED).metadata().ok()?.modified().ok().filter(|&time| time != SystemTime::UNIX_EPOCH)
    }

    pub fn missed_at(&self) -> Option<SystemTime> {
        self.path.join(MISSED).metadata().ok()?.modified().ok()
    }

    async fn run_fetch(&self, git: &Git, from: &Address, words: &[&str]) -> Result<(), Error> {
        let fetched_at = self.fetched_at().unwrap_or(SystemTime::UNIX_EPOCH);
        fs::remove_file(self.path.join(SETTLED))?;
        let fetched = git.run(git.command(&self.path).args(["fetch", "--quiet", from.as_str()]).args(words)).await;
        File::create(self.path.join(SETTLED))?.set_modified(fetched_at)?;
        fetched?.map_err(Error::Fetch).map(drop)
    }

    /// Brings the branches and tags up to date, and the ref of a pull request if `reference` names one.
    pub async fn fetch(&self, access: &Access, reference: &str) -> Result<(), Error> {
        self.update(access, reference, true).await
    }

    /// The same, but unless the `wanted` commit is missing, it first asks whether anything has moved.
    pub async fn catch_up(&self, access: &Access, reference: &str, wanted: Option<&str>) -> Result<(), Error> {
        self.update(access, reference, wanted.is_some() && self.resolve(reference, wanted).is_err()).await
    }

    /// Whether the refs that begin with one of `prefixes` are as `ls-remote` has listed them.
    fn is_as_listed(&self, listing: &str, prefixes: &[&str]) -> bool {
        let is_mirrored = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with("^{}");
        let is_listed = |line: &&str| line.split_once('\t').is_some_and(|(_, name)| is_mirrored(name));
        let listed = BTreeSet::from_iter(listing.lines().filter(is_listed).map(str::to_owned));
        let Ok(repository) = self.repository() else { return false };
        let refs = repository.references().into_iter().flatten().flatten();
        let refs =
            refs.filter_map(|it| Some((it.target()?, it.name().ok().filter(|name| is_mirrored(name))?.to_owned())));
        listed == refs.map(|(id, name)| format!("{id}\t{name}")).collect()
    }

    async fn update(&self, access: &Access, reference: &str, expects_news: bool) -> Result<(), Error> {
        let (began, git) = (SystemTime::now(), Git::start(&self.mirrors, &self.address, access).await?);
        // A pull request's too is a pattern, so that a ref that is gone is pruned and is no error.
        let mut prefixes = vec!["refs/heads/", "refs/tags/"];
        prefixes.extend(reference.starts_with("refs/pull/").then_some(reference));
        let patterns = Vec::from_iter(prefixes.iter().map(|prefix| format!("+{prefix}*:{prefix}*")));
        let words = Vec::from_iter(["--prune"].into_iter().chain(patterns.iter().map(String::as_str)));
        let fetch = self.run_fetch(&git, &self.address, &words);
        let list = async {
            let mut command = git.command(&self.path);
            git.run(command.args(["ls-remote", "--symref", "--", self.address.as_str()])).await?.map_err(Error::Fetch)
        };
        let listing = if expects_news {
            let (fetched, listing) = tokio::join!(fetch, list);
            fetched.and(listing)
        } else {
            match list.await {
                Ok(listing) if !self.is_as_listed(&listing, &prefixes) => fetch.await.map(|()| listing),
                listing => listing,
            }
        };
        if listing.as_ref().is_err_and(Error::is_outage) {
            File::create(self.path.join(MISSED))?.set_modified(SystemTime::now())?;
        }
        let listing = listing?;

        let default = listing.lines().find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
        self.repository()?.reference_symbolic("HEAD", default.unwrap_or("refs/heads/no/default"), true, "")?;
        Ok(File::create(self.path.join(SETTLED))?.set_modified(began)?)
    }

    /// Fetches one commit, or those of one ref, of any repository, such as a fork, and gives them no name.
    pub async fn fetch_commits(&self, from: &Address, reference: &str, access: &Access) -> Result<(), Error> {
        let is_ref = reference.starts_with("refs/") && git2::Reference::is_valid_name(reference);
        if !is_ref && !is_commit_id(reference) {
            return Err(Error::Fetch(format!("{reference} is not the name of a ref.")));
        }
        self.run_fetch(&Git::start(&self.mirrors, from, access).await?, from, &["--no-tags", reference]).await
    }

    pub fn default_branch(&self) -> Result<String, Error> {
        let repository = self.repository()?;
        let head = repository.find_reference("HEAD")?;
        let target = String::from_utf8_lossy(head.symbolic_target_bytes().unwrap_or_default());
        Ok(target.trim_start_matches("refs/heads/").to_owned())
    }

    /// Finds what a branch, tag or commit means now. Empty is the default branch.
    ///
    /// With `pinned`, gives that commit instead, provided that the reference still leads to it.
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

fn is_commit_id(name: &str) -> bool {
    name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The commit that `name` stands for, and the branch if it names one.
///
/// No name wins over another, or whoever may push a tag could stand in for a protected branch, and the reverse.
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
    // The mirror still holds commits that the repository has dropped, and those of forks.
    let refs = repository.references()?.flatten().filter(|reference| reference.is_branch() || reference.is_tag());
    let mut tips = refs.filter_map(|reference| reference.peel_to_commit().ok());
    Ok(tips.any(|tip| leads_to(repository, tip.id(), commit.id())).then(|| (commit.id(), None)))
}

pub(crate) fn leads_to(repository: &Repository, tip: Oid, commit: Oid) -> bool {
    tip == commit || repository.graph_descendant_of(tip, commit).unwrap_or(false)
}
