//! What a job is given: variable files outside the checkout, and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::hcl;
use furrow_model::modules::GENERIC_HOST;
use furrow_model::protocol::{self, GIT, Job, PREFIX};
use furrow_model::variables::{Category, RESERVED};
use furrow_vcs::Detour;
use serde_json::json;

use crate::context::Task;
use crate::stage::{self, Stage};
use crate::{Executor, backend};

const CLI_CONFIG: &str = "cli.tfrc";
const SERVER_CA: &str = "ca";

/// The names by which a run's code reaches this installation.
pub(crate) fn own_hosts(job: &Job) -> [&str; 3] {
    [backend::OWN_HOST, GENERIC_HOST, &job.public_host]
}

/// Sends `cloud` blocks, `terraform_remote_state` and registry addresses for this installation to the address that the
/// executor uses.
pub(crate) fn write_cli_config(
    Task { executor, job, stage, .. }: Task<'_>,
    provider_installation: &str,
) -> io::Result<()> {
    let (services, token) = (protocol::services(&executor.connection.url("")), json!(job.state_token));
    let services = services.as_object().into_iter().flatten().map(|(name, url)| format!("    \"{name}\" = {url}\n"));
    let (services, mut config) =
        (String::from_iter(services), format!("disable_checkpoint = true\n{provider_installation}"));
    for host in own_hosts(job).map(|host| json!(host)) {
        config += &format!("host {host} {{\n  services = {{\n{services}  }}\n}}\n");
    }
    // A mirror's token goes by the host of its address.
    let mirror = Some(executor.config.address.authority()).filter(|_| provider_installation.contains("network_mirror"));
    for host in BTreeSet::from_iter(own_hosts(job).into_iter().chain(mirror)) {
        config += &format!("credentials {} {{\n  token = {token}\n}}\n", json!(host));
    }
    if let Some(file) = &executor.config.ca_file {
        let folder = stage.host(stage::INPUTS).join(SERVER_CA);
        fs::create_dir_all(&folder)?;
        fs::copy(file, folder.join("server.pem"))?;
    }
    fs::write(stage.host(stage::INPUTS).join(CLI_CONFIG), config)
}

/// `None` if the server has no credentials for the job's git.
pub(crate) fn detour(executor: &Executor, job: &Job, ca_file: Option<PathBuf>) -> Option<Detour> {
    let endpoint = executor.connection.url(&format!("{PREFIX}{GIT}")).parse().ok()?;
    let (token, prefixes) = (job.state_token.clone(), job.git_prefixes.clone());
    (!prefixes.is_empty()).then_some(Detour { endpoint, token, prefixes, ca_file })
}

/// In `HOME`, which no saved plan includes, and beside any settings that the workspace's variables make.
pub(crate) fn write_git_config(
    Task { executor, job, stage, .. }: Task<'_>,
    env: &BTreeMap<String, String>,
) -> io::Result<()> {
    let ca_file =
        executor.config.ca_file.as_ref().map(|_| stage.inside(stage::INPUTS).join(SERVER_CA).join("server.pem"));
    let Some(mut detour) = detour(executor, job, ca_file) else { return Ok(()) };
    // A workspace that brings a rule or an SSH command of its own keeps it.
    let has_own_ssh = env.contains_key("GIT_SSH_COMMAND") || env.contains_key("GIT_SSH");
    detour.prefixes.retain(|prefix| {
        let has_own_rule = env
            .iter()
            .any(|(key, value)| key.starts_with("GIT_CONFIG_VALUE_") && !value.is_empty() && prefix.starts_with(value));
        !has_own_rule && (prefix.starts_with("http") || !has_own_ssh)
    });
    detour.write(&stage.host(stage::HOME).join(".gitconfig")).map_err(io::Error::other)
}

/// Writes the workspace's variables, and returns the flags that name the files.
///
/// Only `-var-file` beats the repository's own tfvars.
pub(crate) fn write_variables(job: &Job, stage: &Stage) -> io::Result<Vec<String>> {
    let inputs = job.variables.iter().filter(|variable| variable.category == Category::Terraform);
    let (hcl, plain): (Vec<_>, Vec<_>) = inputs.partition(|variable| variable.hcl);
    let plain: BTreeMap<_, _> = plain.into_iter().map(|variable| (&variable.key, &variable.value)).collect();
    // One variable on each line, since an engine quotes the line of a value that it refuses.
    let plain = if plain.is_empty() { String::new() } else { serde_json::to_string_pretty(&plain)? };
    // Checked when it was saved, and passed on as typed, so that numbers keep every digit.
    let hcl: String = hcl.iter().map(|variable| hcl::assignment(&variable.key, &variable.value)).collect();

    let mut flags = Vec::new();
    for (name, text) in [("workspace.tfvars.json", plain), ("workspace.tfvars", hcl)] {
        if !text.is_empty() {
            let file = Path::new(stage::INPUTS).join(name);
            fs::write(stage.host(&file), text)?;
            flags.push(format!("-var-file={}", stage.inside(file).display()));
        }
    }
    Ok(flags)
}

/// A `terraform_remote_state` of type http inherits the credentials, so they stay the user's and our token is in the address.
fn redirects_state(key: &str) -> bool {
    let is_credential = matches!(key, "TF_HTTP_USERNAME" | "TF_HTTP_PASSWORD");
    !is_credential && (key.starts_with("TF_HTTP_") || key.starts_with("TF_CLOUD_") || key == "TF_WORKSPACE")
}

/// Whether a workflow must leave the variable as it is.
pub(crate) fn is_fixed(job: &Job, key: &str) -> bool {
    let is_terragrunts = job.spec.terragrunt && (key == "TG_TF_PATH" || key.starts_with("FURROW_"));
    RESERVED.contains(&key) || is_terragrunts || backend::is_ours(job) && redirects_state(key)
}

/// Later entries win: what the executor passes, the workspace's own, then what Furrow depends on.
pub(crate) fn environment(executor: &Executor, job: &Job, stage: &Stage, program: &Path) -> BTreeMap<String, String> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut env = BTreeMap::new();
    let mut set = |key: &str, value: String| env.insert(key.to_owned(), value);

    // Scripts that call the engine get the one that the run uses.
    let engine_folder = program.parent().map(text).unwrap_or_default();
    let path = std::env::var("PATH").unwrap_or_default();
    let is_listed = path.split(':').any(|folder| folder == engine_folder);
    set("PATH", if is_listed { path } else { format!("{engine_folder}:{path}") });
    // Under Landlock the file is there but closed, which git takes for an error.
    set("GIT_CONFIG_NOSYSTEM", "1".into());
    // With TFC_RUN_ID set, the engines refuse `import` blocks under `cloud` unless this is at least 1.10.
    set("TFC_AGENT_VERSION", "1.10.0".into());
    set("TFC_RUN_ID", job.run.to_string());
    set("TFC_WORKSPACE_ID", job.workspace.to_string());
    set("TFC_WORKSPACE_NAME", job.workspace_name.clone());
    set("TFC_WORKSPACE_SLUG", format!("{}/{}", job.organization, job.workspace_name));
    for name in &executor.config.options.pass_env {
        if let Ok(value) = std::env::var(name) {
            set(name, value);
        }
    }
    for variable in job.variables.iter().filter(|variable| variable.category == Category::Env) {
        set(&variable.key, variable.value.clone());
    }
    set("HOME", text(&stage.inside(stage::HOME)));
    set("TMPDIR", text(&stage.inside(stage::TMP)));
    set("TF_CLI_CONFIG_FILE", text(&stage.inside(stage::INPUTS).join(CLI_CONFIG)));
    set("TF_IN_AUTOMATION", "1".into());
    set("CHECKPOINT_DISABLE", "1".into());
    set("GIT_TERMINAL_PROMPT", "0".into());

    if executor.config.ca_file.is_some() {
        let others = env.get("SSL_CERT_DIR").map_or("/etc/ssl/certs:/etc/pki/tls/certs", String::as_str);
        env.insert("SSL_CERT_DIR".into(), format!("{others}:{}", text(&stage.inside(stage::INPUTS).join(SERVER_CA))));
    }
    if !backend::is_ours(job) && !job.spec.terraform_workspace.is_empty() {
        env.insert("TF_WORKSPACE".into(), job.spec.terraform_workspace.clone());
    }
    if backend::is_ours(job) {
        env.retain(|key, _| !redirects_state(key));
        // In the environment, unlike in -backend-config, none of this reaches the saved plan. There is no lock
        // address, since the run holds the lock. The retries carry an apply through an hour without a server.
        let settings = [
            ("ADDRESS", executor.connection.url(&format!("{PREFIX}/engine/{}/state", job.state_token))),
            ("RETRY_MAX", "720".into()),
            ("RETRY_WAIT_MIN", "1".into()),
            ("RETRY_WAIT_MAX", "5".into()),
        ];
        env.extend(settings.map(|(name, value)| (format!("TF_HTTP_{name}"), value)));
    }
    env
}
