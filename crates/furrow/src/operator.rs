//! Running the Kubernetes operator, and the commands that go with it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use furrow_cli::input;
use furrow_client::Connection;
use furrow_kube::operator::{self, Config, Conversion};
use url::Url;

use crate::signals;

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true, after_help = "The cluster is that of KUBECONFIG, or else the pod's own.")]
pub struct Flags {
    #[command(subcommand)]
    command: Option<Command>,

    /// The server
    #[arg(long, env = "FURROW_ADDRESS", value_name = "URL", value_parser = input::parse_server_url, required = true)]
    address: Option<Url>,

    /// A PEM certificate to trust for the server
    #[arg(long, env = "FURROW_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// The namespaces to watch, separated by commas [default: all]
    #[arg(long, env = "FURROW_NAMESPACE", value_name = "NAME", value_delimiter = ',')]
    namespace: Vec<String>,

    /// How often a resource at rest is compared with the server, and with its Secrets and ConfigMaps
    #[arg(long, env = "FURROW_SYNC_INTERVAL", value_name = "TIME", default_value = "1m", value_parser = parse_time)]
    sync_interval: Duration,

    /// The Lease, in the operator's own namespace, by which replicas choose their leader
    #[arg(long, env = "FURROW_LEADER_LEASE", value_name = "NAME", default_value = "furrow-operator")]
    leader_lease: String,

    /// How long a leader may be silent before another takes over
    #[arg(long, env = "FURROW_LEADER_TIMEOUT", value_name = "TIME", default_value = "15s", value_parser = parse_time)]
    leader_timeout: Duration,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the custom resource definitions
    Crds,
    /// Print a file of manifests with its v1alpha1 Workspaces rewritten for this operator
    Convert(ConvertFlags),
}

#[derive(clap::Args)]
struct ConvertFlags {
    /// The manifests [default: standard input]
    file: Option<PathBuf>,

    /// The namespace of manifests that name none, with which their workspaces' names begin
    #[arg(long, value_name = "NAME", default_value = "default")]
    namespace: String,

    /// The Secret that holds the API token
    #[arg(long, value_name = "NAME", default_value = "furrow-token")]
    token_secret: String,

    /// The token's key in that Secret
    #[arg(long, value_name = "KEY", default_value = "token")]
    token_key: String,

    /// The Secret that holds the sensitive variables which were files in secretsMountPath
    #[arg(long, value_name = "NAME", default_value = "workspacesecrets")]
    variables_secret: String,

    /// The token of a connection on this server, in place of each vcs.token_id
    #[arg(long, value_name = "ID")]
    oauth_token_id: Option<String>,
}

fn parse_time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text.trim())?;
    ensure!((1..=86_400).contains(&time.as_secs()), "expected between 1s and 24h");
    Ok(time)
}

pub async fn run(flags: Flags) -> Result<()> {
    let address = match flags.command {
        Some(Command::Crds) => return Ok(io::stdout().write_all(operator::definitions().as_bytes())?),
        Some(Command::Convert(flags)) => return convert(flags),
        None => flags.address.context("Give --address.")?,
    };
    let started = UNIX_EPOCH.elapsed()?.as_micros();
    let config = Config {
        connection: Connection::new(address, flags.ca_file.as_deref())?,
        namespaces: flags.namespace.iter().map(|name| name.trim().to_owned()).collect(),
        sync_interval: flags.sync_interval,
        lease_name: flags.leader_lease,
        lease_duration: flags.leader_timeout,
        identity: format!("{}_{started:x}", furrow_executor::host_name()),
    };
    // The operator stops at once on a signal, because the next leader continues from wherever this one stopped.
    Ok(operator::run(config, signals::listen()?.drain).await?)
}

fn convert(flags: ConvertFlags) -> Result<()> {
    let ConvertFlags { file, namespace, token_secret, token_key, variables_secret, oauth_token_id } = flags;
    let file = file.unwrap_or("-".into());
    let failure =
        || format!("Cannot convert {}", if file == *"-" { "the input".into() } else { file.to_string_lossy() });
    let bytes = input::read(&file).with_context(failure)?;
    let conversion = Conversion { namespace, token_secret, token_key, variables_secret, oauth_token_id };
    let converted = operator::convert(&bytes, &conversion).with_context(failure)?;
    converted.notes.iter().for_each(|note| eprintln!("{note}"));
    Ok(io::stdout().write_all(converted.yaml.as_bytes())?)
}
