//! Builds a job's inputs: its environment, and the variable and configuration files that lie outside the checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_git::EndpointRewrite;
use furrow_model::code::{configuration, hcl};
use furrow_model::modules::GENERIC_HOST;
use furrow_model::protocol::{self, Code, GIT, Job, PREFIX};
use furrow_model::variables::{Category, RESERVED, RUN_FACTS};
use furrow_model::workspace::is_backend_file;
use serde_json::json;

use super::task::{Services, Task};
use super::{backend, checkout, module};
use crate::base::dirs::{self, JobDirs};

const CLI_CONFIG: &str = "cli.tfrc";
const SERVER_CA: &str = "ca";
/// What `git lfs install` writes on a laptop. Without it, a module's large files would arrive as their pointers.
const LFS_FILTER: &str = "[filter \"lfs\"]\n\tprocess = git-lfs filter-process\n\trequired = true\n";

/// Returns the host names by which a run's code can refer to this installation.
pub(crate) fn own_hosts(job: &Job) -> BTreeSet<&str> {
    [backend::OWN_HOST, GENERIC_HOST, &job.public_host]
        .into_iter()
        .chain(job.spec.host_aliases.iter().map(String::as_str))
        .collect()
}

/// Returns the host that a `TF_TOKEN_` variable is for.
pub(crate) fn token_host(variable: &str) -> Option<String> {
    Some(variable.strip_prefix("TF_TOKEN_")?.replace("__", "-").replace('_', ".").to_lowercase())
}

/// Writes the CLI configuration. It routes `cloud` blocks, `terraform_remote_state` and registry addresses that name
/// this installation to the address at which the executor reaches the server.
pub(crate) fn write_cli_config(
    Task { services, job, dirs, .. }: Task<'_>,
    provider_installation: &str,
) -> io::Result<()> {
    let (discovery, token) = (protocol::services(&services.connection.url("")), json!(job.state_token));
    let lines = discovery.as_object().into_iter().flatten().map(|(name, url)| format!("    \"{name}\" = {url}\n"));
    let (lines, mut config) = (String::from_iter(lines), format!("disable_checkpoint = true\n{provider_installation}"));
    for host in own_hosts(job).into_iter().map(|host| json!(host)) {
        config += &format!("host {host} {{\n  services = {{\n{lines}  }}\n}}\n");
    }
    // The engine looks up a network mirror's token by the host in the mirror's URL.
    let mirror = Some(services.config.address.authority()).filter(|_| provider_installation.contains("network_mirror"));
    // Terragrunt reads these credentials but ignores the `host` blocks, so it would send the token to the real old host.
    let is_safe = |host: &&str| !job.spec.terragrunt || !job.spec.host_aliases.iter().any(|alias| alias == host);
    for host in BTreeSet::from_iter(own_hosts(job).into_iter().filter(is_safe).chain(mirror)) {
        config += &format!("credentials {} {{\n  token = {token}\n}}\n", json!(host));
    }
    if let Some(file) = &services.config.ca_file {
        let folder = dirs.host(dirs::INPUTS).join(SERVER_CA);
        fs::create_dir_all(&folder)?;
        fs::copy(file, folder.join("server.pem"))?;
    }
    fs::write(dirs.host(dirs::INPUTS).join(CLI_CONFIG), config)
}

/// Returns the rules that route the job's git through the server, or `None` if the server has no credentials for it.
pub(crate) fn endpoint_rewrite(services: &Services, job: &Job, ca_file: Option<PathBuf>) -> Option<EndpointRewrite> {
    let endpoint = services.connection.url(&format!("{PREFIX}{GIT}")).parse().ok()?;
    let (token, prefixes) = (job.state_token.clone(), job.git_prefixes.clone());
    (!prefixes.is_empty()).then_some(EndpointRewrite { endpoint, token, prefixes, ca_file })
}

/// Writes the job's git configuration to `HOME`. There it is not packed with a saved plan, and it adds to any git
/// settings in the workspace's variables instead of replacing them.
pub(crate) fn write_git_config(
    Task { services, job, dirs, .. }: Task<'_>,
    env: &BTreeMap<String, String>,
) -> io::Result<()> {
    fs::write(dirs.host(dirs::HOME).join(".gitconfig"), LFS_FILTER)?;
    let ca_file =
        services.config.ca_file.as_ref().map(|_| dirs.inside(dirs::INPUTS).join(SERVER_CA).join("server.pem"));
    let Some(mut rewrite) = endpoint_rewrite(services, job, ca_file) else { return Ok(()) };
    // Leave out the prefixes for which the workspace sets its own rewrite rule or SSH command.
    let has_own_ssh = env.contains_key("GIT_SSH_COMMAND") || env.contains_key("GIT_SSH");
    rewrite.prefixes.retain(|prefix| {
        let has_own_rule = env
            .iter()
            .any(|(key, value)| key.starts_with("GIT_CONFIG_VALUE_") && !value.is_empty() && prefix.starts_with(value));
        !has_own_rule && (prefix.starts_with("http") || !has_own_ssh)
    });
    rewrite.write(&dirs.host(dirs::HOME).join(".gitconfig")).map_err(io::Error::other)
}

/// Returns a path from the working directory as the engine must be given it. Terragrunt runs the engine elsewhere.
fn for_engine(job: &Job, dirs: &JobDirs, path: &str) -> String {
    match job.spec.terragrunt {
        true => dirs.inside(checkout::working_directory(job)).join(path).to_string_lossy().into_owned(),
        false => path.to_owned(),
    }
}

/// Writes the workspace's variables, and returns the flags that name its var files and then those files.
///
/// Variables are passed with `-var-file`, because nothing else overrides the repository's own tfvars files.
pub(crate) fn write_variables(job: &Job, dirs: &JobDirs) -> io::Result<Vec<String>> {
    let var_files =
        job.spec.environment.var_files.iter().map(|path| format!("-var-file={}", for_engine(job, dirs, path)));
    Ok(var_files.chain(write_variables_except(job, dirs, &BTreeSet::new())?).collect())
}

pub(crate) fn backend_flags(job: &Job, dirs: &JobDirs) -> Vec<String> {
    let value = |item: &String| if is_backend_file(item) { for_engine(job, dirs, item) } else { item.clone() };
    job.spec.environment.backend_config.iter().map(|item| format!("-backend-config={}", value(item))).collect()
}

/// Returns the values of [`RUN_FACTS`]. Call it before any process of the job has run, because it reads `.git`.
fn run_facts(job: &Job, dirs: &JobDirs, commit: &str) -> [String; RUN_FACTS.len()] {
    let (branch, tag) = match &job.spec.code {
        Code::Repository(source) => {
            let head = module::read_text(dirs, &checkout::root(job).join(".git/HEAD")).unwrap_or_default();
            let branch = head.trim().strip_prefix("ref: refs/heads/").map(str::to_owned);
            // A checkout without a branch is of a tag, a pull request or a commit.
            let is_tag = |name: &&str| branch.is_none() && !name.starts_with("refs/") && !commit.starts_with(name);
            let name = source.reference.as_str();
            let tag = name.strip_prefix("refs/tags/").or(Some(name).filter(is_tag)).map(str::to_owned);
            (branch.unwrap_or_default(), tag.unwrap_or_default())
        }
        Code::Upload(_) | Code::Module(_) => Default::default(),
    };
    [
        job.run.to_string(),
        job.workspace.to_string(),
        job.workspace_name.clone(),
        format!("{}/{}", job.organization, job.workspace_name),
        job.project_id.clone(),
        job.project_name.clone(),
        branch,
        commit.to_owned(),
        tag,
    ]
}

/// Writes the variable files again, without those variables of sets that the root module does not declare. A set serves
/// many workspaces, and the engine would warn about each variable that one of them does not use.
pub(crate) fn drop_unused_set_variables(job: &Job, dirs: &JobDirs, root: &Path) -> io::Result<()> {
    if job.set_variable_keys.is_empty() {
        return Ok(());
    }
    let files = module::read(job.spec.engine, dirs, root);
    let has_read_all = files.len() == configuration::module_files(job.spec.engine, &module::names(dirs, root)).len();
    if files.is_empty() || !has_read_all || files.iter().any(|(_, facts)| facts.is_partial) {
        return Ok(());
    }
    let is_declared = |key: &&String| files.iter().any(|(_, facts)| facts.variables.contains_key(*key));
    write_variables_except(job, dirs, &job.set_variable_keys.iter().filter(|key| !is_declared(key)).collect()).map(drop)
}

/// A file is written even if all of its variables are left out, because the flags that name it are in use already.
fn write_variables_except(job: &Job, dirs: &JobDirs, left_out: &BTreeSet<&String>) -> io::Result<Vec<String>> {
    let inputs = job.variables.iter().filter(|variable| variable.category == Category::Terraform);
    let (mut hcl, mut plain): (Vec<_>, Vec<_>) = inputs.partition(|variable| variable.hcl);
    let (has_hcl, has_plain) = (!hcl.is_empty(), !plain.is_empty());
    for list in [&mut hcl, &mut plain] {
        list.retain(|variable| !left_out.contains(&variable.key));
    }
    let plain: BTreeMap<_, _> = plain.into_iter().map(|variable| (&variable.key, &variable.value)).collect();
    // Put each variable on its own line, because the engine quotes the whole line of a value that it refuses.
    let plain = serde_json::to_string_pretty(&plain)?;
    // HCL values were validated when they were saved. Pass them on as typed, so that numbers keep every digit.
    let hcl: String = hcl.iter().map(|variable| hcl::assignment(&variable.key, &variable.value)).collect();

    let mut flags = Vec::new();
    for (name, text, is_needed) in [("workspace.tfvars.json", plain, has_plain), ("workspace.tfvars", hcl, has_hcl)] {
        if is_needed {
            let file = Path::new(dirs::INPUTS).join(name);
            fs::write(dirs.host(&file), text)?;
            flags.push(format!("-var-file={}", dirs.inside(file).display()));
        }
    }
    Ok(flags)
}

/// Whether the variable could send the state elsewhere. The HTTP credentials are left to the user, because a
/// `terraform_remote_state` of type http inherits them. Furrow's own token is part of the address instead.
fn redirects_state(key: &str) -> bool {
    let is_credential = matches!(key, "TF_HTTP_USERNAME" | "TF_HTTP_PASSWORD");
    !is_credential && (key.starts_with("TF_HTTP_") || key.starts_with("TF_CLOUD_") || key == "TF_WORKSPACE")
}

/// Whether Furrow controls the variable, so that a workflow may not set it.
pub(crate) fn is_reserved(job: &Job, key: &str) -> bool {
    let is_terragrunts = job.spec.terragrunt && (key == "TG_TF_PATH" || key.starts_with("FURROW_"));
    RESERVED.contains(&key) || is_terragrunts || backend::is_managed(job) && redirects_state(key)
}

/// Builds the job's environment. The workspace's variables override those that the executor passes on, and the
/// variables that Furrow depends on override both.
pub(crate) fn environment(
    services: &Services,
    job: &Job,
    dirs: &JobDirs,
    program: &Path,
    commit: &str,
) -> BTreeMap<String, String> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut env = BTreeMap::new();
    let mut set = |key: &str, value: String| env.insert(key.to_owned(), value);

    // Put the run's engine on PATH, so that scripts call the same one.
    let engine_folder = program.parent().map(text).unwrap_or_default();
    let path = std::env::var("PATH").unwrap_or_default();
    let is_listed = path.split(':').any(|folder| folder == engine_folder);
    set("PATH", if is_listed { path } else { format!("{engine_folder}:{path}") });
    // Under Landlock the system's git configuration exists but cannot be read, which git treats as an error.
    set("GIT_CONFIG_NOSYSTEM", "1".into());
    // With TFC_RUN_ID set, the engines refuse `import` blocks under `cloud` unless this is at least 1.10.
    set("TFC_AGENT_VERSION", "1.10.0".into());
    for (name, value) in RUN_FACTS.into_iter().zip(run_facts(job, dirs, commit)).filter(|(_, value)| !value.is_empty())
    {
        // The engine ignores a `TF_VAR_` variable that the code does not declare.
        set(&format!("TF_VAR_{name}"), value.clone());
        set(name, value);
    }
    for name in &services.config.options.pass_env {
        if let Ok(value) = std::env::var(name) {
            set(name, value);
        }
    }
    // A token for the old host would take the place of the job's own, and be sent to Furrow.
    let is_for_alias = |name: &str| token_host(name).is_some_and(|host| job.spec.host_aliases.contains(&host));
    for variable in job.variables.iter().filter(|it| it.category == Category::Env && !is_for_alias(&it.key)) {
        set(&variable.key, variable.value.clone());
    }
    set("HOME", text(&dirs.inside(dirs::HOME)));
    set("TMPDIR", text(&dirs.inside(dirs::TMP)));
    set("TF_CLI_CONFIG_FILE", text(&dirs.inside(dirs::INPUTS).join(CLI_CONFIG)));
    set("TF_IN_AUTOMATION", "1".into());
    set("CHECKPOINT_DISABLE", "1".into());
    set("GIT_TERMINAL_PROMPT", "0".into());
    // The engine downloads some providers itself, and must then be as strict as the executor.
    if services.config.options.refuses_keyless_providers() {
        set(crate::base::options::ENFORCE_SIGNATURES, "true".into());
    }

    if services.config.ca_file.is_some() {
        let others = env.get("SSL_CERT_DIR").map_or("/etc/ssl/certs:/etc/pki/tls/certs", String::as_str);
        env.insert("SSL_CERT_DIR".into(), format!("{others}:{}", text(&dirs.inside(dirs::INPUTS).join(SERVER_CA))));
    }
    if !backend::is_managed(job) && !job.spec.terraform_workspace.is_empty() {
        env.insert("TF_WORKSPACE".into(), job.spec.terraform_workspace.clone());
    }
    if backend::is_managed(job) {
        env.retain(|key, _| !redirects_state(key));
        // Use the environment, because values from -backend-config would end up in the saved plan. There is no lock
        // address, because the run holds the lock. The retries let an apply outlast an hour without a server.
        let settings = [
            ("ADDRESS", services.connection.url(&format!("{PREFIX}/engine/{}/state", job.state_token))),
            ("RETRY_MAX", "720".into()),
            ("RETRY_WAIT_MIN", "1".into()),
            ("RETRY_WAIT_MAX", "5".into()),
        ];
        env.extend(settings.map(|(name, value)| (format!("TF_HTTP_{name}"), value)));
    }
    env
}
