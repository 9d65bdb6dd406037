//! Runs `git` without the settings and credentials of the user who started Furrow.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use furrow_outbound::{Guard, Relay};
use tempfile::TempDir;
use tokio::process::Command;

use crate::ssh::Login;
use crate::{Access, Address, EndpointRewrite, lfs, tunnel};

/// `filter.lfs.required` turns a missing git-lfs into an error, where git would leave pointer files.
const CONFIG: &str = "\
[safe]\n directory = *\n\
[gc]\n autoDetach = false\n\
[advice]\n detachedHead = false\n\
[filter \"lfs\"]\n required = true\n";

/// The environment variables that git inherits: where programs are, and which certificate authorities the machine
/// trusts. Proxy variables are left out, because the relay applies them.
const INHERITED: &[&str] = &["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAPATH"];

/// With a full path, a program is started without copying this process's page tables first.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut programs = std::env::split_paths(&folders).map(|folder| folder.join("git"));
    programs
        .find(|it| it.is_absolute() && it.is_file() && rustix::fs::access(it, rustix::fs::Access::EXEC_OK).is_ok())
        .unwrap_or("git".into())
});

/// The folder that git uses as its user's home, and the guard that all of its connections must pass.
#[derive(Clone)]
pub(crate) struct GitHome {
    pub path: PathBuf,
    guard: Guard,
    /// How long a host may stay silent.
    pub timeout: Duration,
}

impl GitHome {
    /// Writes git's configuration, and removes the secrets that an earlier process may have left.
    pub fn create(path: PathBuf, guard: Guard) -> io::Result<Self> {
        fs::create_dir_all(&path)?;
        for (name, text, mode) in [(".gitconfig", CONFIG, 0o644), (tunnel::SCRIPT_NAME, tunnel::SCRIPT, 0o755)] {
            let draft = path.join(format!("draft.{}", std::process::id()));
            fs::write(&draft, text)?;
            fs::set_permissions(&draft, Permissions::from_mode(mode))?;
            fs::rename(draft, path.join(name))?;
        }
        _ = fs::remove_dir_all(path.join("secrets"));
        DirBuilder::new().recursive(true).mode(0o700).create(path.join("secrets"))?;
        Ok(Self { path, guard, timeout: Duration::from_secs(120) })
    }

    /// Creates a private temporary folder for keys, because `ssh` reads them only from files.
    pub fn secret_folder(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(self.path.join("secrets"))
    }
}

/// Returns a `git` command that ignores the machine's configuration and may use no transport protocol.
pub(crate) fn offline(home: &Path, folder: &Path) -> Command {
    let inherited = std::env::vars_os().filter(|(key, _)| INHERITED.iter().any(|name| key == name));
    let mut git = Command::new(&*PROGRAM);
    git.current_dir(folder).env_clear().envs(inherited).env("HOME", home).stdin(Stdio::null()).kill_on_drop(true);
    git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_ALLOW_PROTOCOL", "")]);
    git
}

/// Runs git for one repository. Every connection, those for submodules and LFS included, passes the outbound guard.
pub(crate) struct Git {
    home: PathBuf,
    env: Vec<(String, OsString)>,
    relay: Relay,
    secrets: TempDir,
    ssh: Option<Login>,
    /// Whether errors may quote the body of an HTTP refusal. They may if it comes from Furrow's own git endpoint, or
    /// over HTTPS from the host of a tested connection.
    pub(crate) may_quote: bool,
}

impl Git {
    pub(crate) async fn start(home: &GitHome, address: &Address, access: &Access) -> io::Result<Self> {
        Self::start_scoped(home, address, access, &[address.to_string()]).await
    }

    /// The authorization of `access` is sent only to the `scopes`, and to what lies below them.
    pub(crate) async fn start_scoped(
        home: &GitHome,
        address: &Address,
        access: &Access,
        scopes: &[String],
    ) -> io::Result<Self> {
        let (home, guard, timeout, secrets) = (home.path.clone(), &home.guard, home.timeout, home.secret_folder()?);
        let endpoint = access.rewrite.as_ref().map(|rewrite| &rewrite.endpoint);
        let server = endpoint.and_then(|url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?)));
        let relay = Relay::start(guard.clone(), server.clone(), timeout).await?;
        let ports: Vec<_> = [relay.port()].into_iter().chain(server.map(|(_, port)| port)).collect();
        let lfs = lfs::program(guard.closes_loopback().then_some(&ports));
        let mut settings = vec![
            ("http.proxy".to_owned(), relay.url()),
            ("filter.lfs.process".into(), format!("{lfs} filter-process")),
            ("alias.lfs-object".into(), format!("!{lfs} smudge >/dev/null")),
        ];
        // Pass this as a setting, because as an environment variable it would override one host's own authorities.
        settings.extend(std::env::var("GIT_SSL_CAINFO").map(|file| ("http.sslCAInfo".into(), file)));
        settings.extend(access.rewrite.iter().flat_map(EndpointRewrite::settings));
        if let Some(authorization) = &access.authorization {
            settings.extend(
                scopes.iter().map(|url| (format!("http.{url}.extraHeader"), format!("Authorization: {authorization}"))),
            );
            // Git would send the header on to wherever a redirect leads.
            settings.push(("http.followRedirects".into(), "false".into()));
        }
        if let (Some(authorities), Ok(url)) = (&access.authorities, url::Url::parse(address.as_str())) {
            let file = secrets.path().join("authorities.pem");
            fs::write(&file, authorities)?;
            let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
            settings.push((format!("http.https://{host}/.sslCAInfo"), file.display().to_string()));
        }

        // A repository on a host must not name one on this disk as its submodule.
        let protocols = if address.is_local() { "https:http:git:file" } else { "https:http:git" };
        // Without a key, git-lfs would follow an ssh:// address in .lfsconfig, past the guard and with this user's keys.
        let (protocols, ssh) = match &access.ssh {
            Some(login) => (format!("{protocols}:ssh"), login.prepare(secrets.path())?),
            None => (protocols.into(), "false".into()),
        };
        let mut env = Vec::new();
        let mut set = |key: &str, value: OsString| env.push((key.to_owned(), value));
        set("GIT_ALLOW_PROTOCOL", protocols.into());
        set("GIT_SSH_COMMAND", ssh.into());
        set("FURROW_SECRETS", secrets.path().into());
        set("GIT_CONFIG_COUNT", settings.len().to_string().into());
        for (number, (key, value)) in settings.into_iter().enumerate() {
            set(&format!("GIT_CONFIG_KEY_{number}"), key.into());
            set(&format!("GIT_CONFIG_VALUE_{number}"), value.into());
        }
        tunnel::environment(&home, guard, timeout)?.into_iter().for_each(|(key, value)| set(key, value));
        let may_quote =
            access.rewrite.is_some() || access.authorization.is_some() && address.as_str().starts_with("https:");
        Ok(Self { home, env, relay, secrets, ssh: access.ssh.clone(), may_quote })
    }

    pub(crate) fn command(&self, folder: &Path) -> Command {
        let mut git = offline(&self.home, folder);
        git.envs(self.env.clone());
        git
    }

    /// Runs the command to its end and returns its output. The inner error is git's error message.
    pub(crate) async fn run(&self, git: &mut Command) -> io::Result<Result<String, String>> {
        let output = git.output().await;
        let output = output.map_err(|error| io::Error::new(error.kind(), format!("cannot run git: {error}")))?;
        self.ssh.iter().for_each(|login| login.record_host_key(self.secrets.path()));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        let stderr = if self.may_quote { text(&output.stderr) } else { without_bodies(&text(&output.stderr)) };
        Ok(match self.relay.failure() {
            _ if output.status.success() => Ok(text(&output.stdout)),
            Some(failure) => {
                // Leave out git's lines about SOCKS5, because they describe the relay and not the host.
                Err(Vec::from_iter([failure].into_iter().chain(stderr.lines().filter(|line| !line.contains("SOCKS5"))))
                    .join("\n"))
            }
            None => Err(friendly_message(stderr)),
        })
    }
}

/// Removes what git and git-lfs quote from the body of a refusal. Git does not report which address answered, and a
/// user can give the address of any service in the server's network. Git's own lines, with the HTTP status, stay.
fn without_bodies(stderr: &str) -> String {
    let mut kept = Vec::new();
    for line in stderr.lines().filter(|line| !line.starts_with("remote:")) {
        // The message of an LFS server can have several lines, so all that follows is dropped too.
        if let Some(start) = ["batch response: ", "LFS: "].iter().filter_map(|mark| line.find(mark)).min() {
            kept.push(format!("{}the LFS server did not hand out the object.", &line[..start]));
            break;
        }
        kept.push(line.to_owned());
    }
    kept.join("\n")
}

/// Replaces the advice that git and ssh give for a terminal with advice for Furrow's users.
fn friendly_message(stderr: String) -> String {
    if stderr.contains("Host key verification failed") {
        "The host showed an SSH key other than the one that is pinned for it. If its key has really changed, \
         replace the pinned one on the organization's Version control page."
            .into()
    } else if let Some(line) = stderr.lines().find(|line| line.contains("s without an answer")) {
        line.trim_start_matches("Error: ").into()
    } else if stderr.contains("returned error: 30") {
        "The host says that the repository has moved. If it was renamed, give its workspaces the new name.".into()
    } else if stderr.contains("terminal prompts disabled") {
        "The host wants credentials, or refused those that it was given.".into()
    } else {
        stderr.replace('\0', "").chars().take(4000).collect()
    }
}

/// Commits the files of `folder` to its branch `main`. The folder becomes a repository if it is not one yet.
pub fn commit_folder(folder: &Path, message: &str) -> Result<(), crate::Error> {
    let repository = git2::Repository::init_opts(folder, git2::RepositoryInitOptions::new().initial_head("main"))?;
    let mut index = repository.index()?;
    index.add_all(["*"], git2::IndexAddOption::FORCE, None)?;
    index.write()?;
    let tree = repository.find_tree(index.write_tree()?)?;
    let author = git2::Signature::now("Furrow", "furrow@localhost")?;
    let parent = repository.head().and_then(|head| head.peel_to_commit()).ok();
    repository.commit(Some("HEAD"), &author, &author, message, &tree, &Vec::from_iter(&parent))?;
    Ok(())
}

#[cfg(test)]
pub(crate) mod tests {
    #[test]
    fn the_body_of_a_refusal_is_dropped_and_its_status_stays() {
        let status = "fatal: unable to access 'http://a.test/': The requested URL returned error: 503";
        assert_eq!(super::without_bodies(&format!("remote: hush\nremote: hush\n{status}")), status);
        let lfs = super::without_bodies("Error downloading object: big: batch response: hush\nLFS: hush");
        assert_eq!(lfs, "Error downloading object: big: the LFS server did not hand out the object.");
    }

    pub fn git(root: &std::path::Path, words: &str) -> String {
        let mut git = super::offline(root, root).into_std();
        git.env("GIT_ALLOW_PROTOCOL", "file").args(["-c", "user.name=a", "-c", "user.email=a@b"]);
        let output = git.args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}
