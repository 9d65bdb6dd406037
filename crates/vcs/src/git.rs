//! Running `git` without the settings and credentials of whoever started Furrow.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use furrow_outbound::{Guard, Relay};
use tokio::process::Command;

use crate::{lfs, tunnel};

/// `filter.lfs.required` turns a missing git-lfs into an error, where git would leave pointer files.
const CONFIG: &str = "\
[safe]\n directory = *\n\
[gc]\n autoDetach = false\n\
[http]\n lowSpeedLimit = 1\n lowSpeedTime = 120\n\
[advice]\n detachedHead = false\n\
[filter \"lfs\"]\n required = true\n";

/// Which authorities the machine trusts. Its proxies are the relay's business.
const INHERITED: &[&str] = &["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"];

/// Prepares the folder that git takes for its user's home.
pub(crate) fn furnish(home: &Path) -> io::Result<()> {
    fs::create_dir_all(home)?;
    for (name, text, mode) in [(".gitconfig", CONFIG, 0o644), (tunnel::SCRIPT_NAME, tunnel::SCRIPT, 0o755)] {
        let draft = home.join(format!("draft.{}", std::process::id()));
        fs::write(&draft, text)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        fs::rename(draft, home.join(name))?;
    }
    Ok(())
}

/// Git for one repository. All that it connects to, submodules and LFS included, passes the outbound guard.
pub(crate) struct Git {
    env: Vec<(&'static str, OsString)>,
    relay: Relay,
}

impl Git {
    /// `allow_local` is off for a repository on a host, which must not name one on this disk as its submodule.
    pub(crate) async fn start(home: &Path, guard: &Guard, allow_local: bool) -> io::Result<Self> {
        let relay = Relay::start(guard.clone()).await?;
        let mut env = vec![
            ("HOME", home.into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("GIT_TERMINAL_PROMPT", "0".into()),
            ("GIT_ALLOW_PROTOCOL", if allow_local { "https:http:git:file" } else { "https:http:git" }.into()),
            // git-lfs would follow an ssh:// address in .lfsconfig, past the guard and with this user's keys.
            ("GIT_SSH_COMMAND", "false".into()),
            ("GIT_CONFIG_COUNT", "2".into()),
            ("GIT_CONFIG_KEY_0", "http.proxy".into()),
            ("GIT_CONFIG_VALUE_0", relay.url().into()),
            ("GIT_CONFIG_KEY_1", "filter.lfs.process".into()),
            ("GIT_CONFIG_VALUE_1", lfs::filter(guard.closes_loopback().then(|| relay.port())).into()),
        ];
        env.extend(tunnel::environment(home, guard)?);
        Ok(Self { env, relay })
    }

    pub(crate) fn command(&self, folder: &Path) -> Command {
        let inherited = std::env::vars_os().filter(|(key, _)| INHERITED.iter().any(|name| key == name));
        let mut git = Command::new("git");
        git.current_dir(folder).env_clear().envs(inherited).envs(self.env.clone()).kill_on_drop(true);
        git
    }

    /// Runs the command to its end. The inner error is what git had to say.
    pub(crate) async fn run(&self, git: &mut Command) -> io::Result<Result<String, String>> {
        let output = git.stdin(Stdio::null()).output().await;
        let output = output.map_err(|error| io::Error::new(error.kind(), format!("cannot run git: {error}")))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        Ok(match self.relay.failure() {
            _ if output.status.success() => Ok(text(&output.stdout)),
            Some(failure) => Err(format!("{failure}\n{}", text(&output.stderr))),
            None => Err(text(&output.stderr)),
        })
    }
}

/// Makes `folder` a repository whose branch `main` holds its files.
pub fn commit_folder(folder: &Path, message: &str) -> Result<(), crate::Error> {
    let repository = git2::Repository::init_opts(folder, git2::RepositoryInitOptions::new().initial_head("main"))?;
    let mut index = repository.index()?;
    index.add_all(["*"], git2::IndexAddOption::FORCE, None)?;
    index.write()?;
    let tree = repository.find_tree(index.write_tree()?)?;
    let author = git2::Signature::now("Furrow", "furrow@localhost")?;
    repository.commit(Some("HEAD"), &author, &author, message, &tree, &[])?;
    Ok(())
}
