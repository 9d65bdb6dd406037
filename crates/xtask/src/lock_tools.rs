//! Rewrites each lock's package lists from the channel and specs at its top.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use furrow_tools::PackageSet;
use serde::Deserialize;

use crate::workspace;

const PLATFORMS: [&str; 4] = ["linux-64", "linux-aarch64", "osx-arm64", "osx-64"];
/// The oldest systems to support. Without these variables, the solver would use this machine's versions.
const OLDEST_SYSTEMS: [(&str, &str); 3] =
    [("CONDA_OVERRIDE_GLIBC", "2.28"), ("CONDA_OVERRIDE_LINUX", "4.18"), ("CONDA_OVERRIDE_OSX", "11.0")];

#[derive(Deserialize)]
struct Package {
    name: String,
    subdir: String,
    #[serde(rename = "fn")]
    file: String,
    sha256: String,
    size: u64,
}

pub fn run(root: &Path, names: &[String]) -> Result<()> {
    let dir = root.join("crates/tools/locks");
    let paths = match names {
        [] => workspace::list(&dir, "lock")?,
        names => names.iter().map(|name| dir.join(format!("{name}.lock"))).collect(),
    };
    paths.iter().try_for_each(|path| relock(path).with_context(|| format!("cannot update {}", path.display())))
}

fn relock(path: &Path) -> Result<()> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let old = fs::read_to_string(path)?;
    let header: Vec<_> = old.lines().take_while(|line| !line.starts_with('[')).collect();
    let field = |key| header.iter().find_map(|line| line.strip_prefix(key)).with_context(|| format!("no {key}line"));
    let (channel, specs) = (field("channel ")?.trim(), field("specs ")?);
    let left_out = Vec::from_iter(field("without ").unwrap_or_default().split_whitespace());

    let mut sections = Vec::new();
    for platform in PLATFORMS {
        let heading = format!("[{platform}]");
        match solve(channel, specs, platform)? {
            Ok(mut packages) => {
                packages.retain(|it| !left_out.contains(&it.name.as_str()));
                println!("{name}: {} packages for {platform}", packages.len());
                packages.sort_by(|a, b| a.file.cmp(&b.file));
                let lines =
                    packages.iter().map(|it| format!("{}  {}/{}  {}\n", it.sha256, it.subdir, it.file, it.size));
                sections.push(format!("{heading}\n{}", lines.collect::<String>()));
            }
            // A partial mirror or a typo must not drop a platform unnoticed.
            Err(reason) if old.contains(&heading) || platform == PLATFORMS[0] => {
                bail!("no solution for {platform}. Fix the specs, or delete {heading} if it can be dropped:\n{reason}")
            }
            Err(_) => println!("{name}: no solution for {platform}, which stays unlocked"),
        }
    }
    let new = format!("{}\n\n{}", header.join("\n").trim_end(), sections.join("\n"));
    PackageSet::parse(&name, &new)?;
    Ok(fs::write(path, new)?)
}

/// Solves `specs` for one platform. The inner error is the solver's reason for finding no solution.
fn solve(channel: &str, specs: &str, platform: &str) -> Result<Result<Vec<Package>, String>> {
    let output = Command::new("micromamba")
        .args(["create", "--name", "furrow-lock", "--dry-run", "--json", "--yes", "--override-channels"])
        .args(["--channel", channel, "--platform", platform])
        .args(specs.split_whitespace())
        .envs(OLDEST_SYSTEMS)
        .output()
        .context("cannot run micromamba; install it and put it on PATH")?;
    let mut report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    if !output.status.success() {
        let log = report["log_history"].as_array().into_iter().flatten().filter_map(|entry| entry["message"].as_str());
        return Ok(Err(log.collect::<Vec<_>>().join("\n") + &String::from_utf8_lossy(&output.stderr)));
    }
    let packages = report.pointer_mut("/actions/LINK").map(serde_json::Value::take).unwrap_or_default();
    let packages: Vec<Package> = serde_json::from_value(packages).context("cannot read micromamba's package list")?;
    ensure!(!packages.is_empty(), "micromamba chose no packages; check the specs");
    Ok(Ok(packages))
}
