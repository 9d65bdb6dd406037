//! Real engines, providers, a browser and other programs for Furrow's own tests.

mod publisher;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub use publisher::Publisher;
use walkdir::WalkDir;

use crate::error::{Error, IoContext};
use crate::{PackageSet, Toolbox, files};

const PROGRAMS: [&str; 6] = ["biome", "git-lfs", "shellcheck", "terraform", "terragrunt", "tofu"];
/// Each engine looks for providers under its own registry's name.
const REGISTRIES: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];
const FONTS: &str = r#"<fontconfig>
  <dir prefix="relative">../fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <alias><family>system-ui</family><prefer><family>Ubuntu</family></prefer></alias>
  <alias><family>sans-serif</family><prefer><family>Ubuntu</family></prefer></alias>
  <alias><family>serif</family><prefer><family>Ubuntu</family></prefer></alias>
  <alias><family>monospace</family><prefer><family>Source Code Pro</family></prefer></alias>
</fontconfig>
"#;

/// The set in `locks/NAME.lock`.
macro_rules! locked {
    ($name:literal) => {
        PackageSet::built_in($name, include_str!(concat!("../../locks/", $name, ".lock")))
    };
}

#[derive(Clone, Debug)]
pub struct Engines {
    /// Holds `tofu`, `terraform`, `terragrunt`, `git-lfs` and the linters, and nothing else.
    pub bin: PathBuf,
    /// Unpacked providers, as `HOST/NAMESPACE/TYPE/VERSION/OS_ARCH/`.
    pub mirror: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Browser {
    pub firefox: PathBuf,
    pub geckodriver: PathBuf,
    /// Set these for geckodriver, which passes them on, so that Firefox finds its libraries and fonts.
    pub env: Vec<(String, OsString)>,
}

pub async fn engines(toolbox: &Toolbox) -> Result<Engines, Error> {
    let prefix = toolbox.install(&locked!("test-engines")).await?;
    // A sibling of `bin`, so that libraries are still found at `../lib`.
    let bin = build_once(&prefix, "furrow-bin", |bin| {
        PROGRAMS.iter().try_for_each(|program| link(&prefix.join("bin").join(program), &bin.join(program)))
    })?;
    let mirror = build_once(&prefix, "furrow-mirror", |mirror| {
        let providers = prefix.join("plugins").join(REGISTRIES[0]);
        for entry in WalkDir::new(&providers).follow_links(true) {
            let entry = entry.io_context("read", &providers)?;
            if entry.file_type().is_file() {
                let relative = entry.path().strip_prefix(&providers).expect("the walk stays below its root");
                REGISTRIES.iter().try_for_each(|host| link(entry.path(), &mirror.join(host).join(relative)))?;
            }
        }
        Ok(())
    })?;
    Ok(Engines { bin, mirror })
}

pub async fn browser(toolbox: &Toolbox) -> Result<Browser, Error> {
    let prefix = toolbox.install(&locked!("test-browser")).await?;
    // The packaged configuration prefers the system's fonts, which would make pages differ between machines.
    let fonts = build_once(&prefix, "furrow-fonts", |dir| {
        fs::write(dir.join("fonts.conf"), FONTS).io_context("write in", dir)
    })?;
    let data_dirs = std::env::join_paths([prefix.join("share"), prefix.clone()])
        .map_err(std::io::Error::other)
        .io_context("search", &prefix)?;
    let env = [
        ("LD_LIBRARY_PATH", prefix.join("lib")),
        ("FONTCONFIG_FILE", fonts.join("fonts.conf")),
        // Firefox's sandbox lets pages use only the fonts and configuration under these two.
        ("FONTCONFIG_PATH", fonts),
        ("XDG_DATA_DIRS", data_dirs.into()),
    ];
    Ok(Browser {
        firefox: prefix.join("bin/FirefoxApp/firefox"),
        geckodriver: prefix.join("bin/geckodriver"),
        env: env.map(|(name, path)| (name.to_owned(), path.into())).into(),
    })
}

/// Returns the folder that holds `go` and `gofmt`.
pub async fn go(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-go")).await?.join("bin"))
}

/// Returns the folder that holds `bin/gitea`, `bin/vault` and, under `plugins`, the Vault provider.
pub async fn services(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    toolbox.install(&locked!("test-services")).await
}

/// Returns the program `mailpit`, an SMTP server.
pub async fn mail(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-mail")).await?.join("bin/mailpit"))
}

/// Returns the folder that holds `ansible` and `ansible-inventory`.
pub async fn ansible(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-ansible")).await?.join("bin"))
}

/// Returns the folder that holds `etcd`, `kube-apiserver` and `kubectl`.
pub async fn kubernetes(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-kubernetes")).await?.join("bin"))
}

/// Returns the folder that holds `helm`, `docker-compose`, `actionlint` and `mdbook`.
pub async fn deployment(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-deployment")).await?.join("bin"))
}

/// Returns the folder that holds `node`. TypeScript is beside it, in `../lib/node_modules`.
pub async fn typescript(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-typescript")).await?.join("bin"))
}

/// Returns the program `weed`, which has an S3 server.
pub async fn s3(toolbox: &Toolbox) -> Result<PathBuf, Error> {
    Ok(toolbox.install(&locked!("test-s3")).await?.join("bin/weed"))
}

/// Makes the folder appear whole. Tests may race to build it; the first one wins.
fn build_once(prefix: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<PathBuf, Error> {
    let target = prefix.join(name);
    if !target.is_dir() {
        let draft = tempfile::tempdir_in(prefix).io_context("write in", prefix)?;
        fill(draft.path())?;
        files::make_world_readable(draft.path())?;
        if let Err(error) = fs::rename(draft.path(), &target)
            && !target.is_dir()
        {
            return Err(error).io_context("create", &target);
        }
    }
    Ok(target)
}

/// A hard link, which still works in a sandbox that is shown only the folder holding it.
fn link(original: &Path, link: &Path) -> Result<(), Error> {
    files::create_dirs(link.parent().unwrap_or(link), 0o755)?;
    original.canonicalize().and_then(|original| fs::hard_link(original, link)).io_context("link to", original)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::default_tools_dir;

    fn output(command: &mut Command) -> String {
        let output = command.env("CHECKPOINT_DISABLE", "1").output().unwrap();
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[tokio::test]
    async fn both_engines_find_every_provider_in_the_mirror() {
        let Engines { bin, mirror } = engines(&Toolbox::new(default_tools_dir(), None)).await.unwrap();
        assert_eq!(fs::read_dir(&bin).unwrap().count(), PROGRAMS.len());
        for program in PROGRAMS {
            output(Command::new(bin.join(program)).arg("--version"));
        }
        let providers = ["random", "null", "local", "external", "time", "archive"];
        let code = providers.map(|name| format!("provider \"{name}\" {{}}\n")).concat();
        for engine in ["tofu", "terraform"] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join("main.tf"), &code).unwrap();
            let log =
                output(Command::new(bin.join(engine)).current_dir(&dir).args(["init", "-plugin-dir"]).arg(&mirror));
            assert_eq!(log.matches("- Installed hashicorp/").count(), providers.len(), "{log}");
        }
    }

    #[tokio::test]
    async fn firefox_takes_only_glibc_from_the_system() {
        let Browser { firefox, geckodriver, env } = browser(&Toolbox::new(default_tools_dir(), None)).await.unwrap();
        let prefix = geckodriver.ancestors().nth(2).unwrap().to_str().unwrap();
        let glibc = ["libc.", "libm.", "libdl.", "libpthread.", "librt.", "libresolv.", "libutil.", "/lib64/ld-"];
        for binary in [&geckodriver, &firefox, &firefox.with_file_name("libxul.so")] {
            let search = std::env::join_paths([firefox.parent().unwrap(), Path::new(&env[0].1)]).unwrap();
            let libraries = output(Command::new("ldd").arg(binary).env("LD_LIBRARY_PATH", search));
            for line in libraries.lines().map(str::trim).filter(|line| line.contains("=>")) {
                assert!(line.contains(prefix) || glibc.iter().any(|name| line.starts_with(name)), "{line}");
            }
        }
        assert!(output(Command::new(&firefox).arg("--version").envs(env)).contains("Firefox"));
    }
}
