//! What Furrow keeps about a workspace that has come from another system.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ids::RunId;

pub const MAX_DIFFERENCES: usize = 50;
const MAX_ALIASES: usize = 10;

crate::text_enum! {
    pub enum SourceKind {
        /// HCP Terraform, Terraform Enterprise, OTF or another Furrow.
        Tfe = "tfe",
        Terrakube = "terrakube",
        Atlantis = "atlantis",
    }
}

crate::text_enum! {
    /// Furrow applies only in a workspace that is `Switched`.
    pub enum Status {
        Shadow = "shadow",
        /// A switch has begun, so the source may be locked.
        Switching = "switching",
        Switched = "switched",
        /// A switch back has begun, so the source may lack the newest state.
        Returning = "returning",
    }
}

crate::text_enum! {
    #[derive(PartialOrd, Ord)]
    pub enum Verdict {
        Differs = "differs",
        Failed = "failed",
        NotCompared = "not-compared",
        Agrees = "agrees",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub address: String,
    /// It names actions and attributes, and never a value.
    pub detail: String,
}

/// The result of the latest plan that was compared with the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Comparison {
    pub verdict: Verdict,
    pub summary: String,
    #[serde(default)]
    pub differences: Vec<Difference>,
    pub run_id: Option<RunId>,
}

impl Comparison {
    pub fn new(verdict: Verdict, summary: impl Into<String>) -> Self {
        Self { verdict, summary: summary.into(), differences: Vec::new(), run_id: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    pub source: SourceKind,
    pub source_url: String,
    pub source_organization: String,
    pub source_id: String,
    pub status: Status,
    /// The hosts that runs treat as Furrow.
    pub host_aliases: Vec<String>,
    pub comparison: Comparison,
    /// What the client needs to go on where it stopped. The server does not read it.
    pub progress: Value,
}

impl Record {
    pub fn has_same_source(&self, other: &Self) -> bool {
        (self.source, &self.source_url, &self.source_organization, &self.source_id)
            == (other.source, &other.source_url, &other.source_organization, &other.source_id)
    }

    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let is_host = |host: &String| {
            let (name, port) = host.split_once(':').unwrap_or((host, "443"));
            name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b".-".contains(&it))
                && (1..=253).contains(&name.len())
                && port.parse::<u16>().is_ok()
                && !["registry.terraform.io", "registry.opentofu.org"].contains(&name.trim_end_matches('.'))
        };
        if self.host_aliases.len() > MAX_ALIASES || !self.host_aliases.iter().all(is_host) {
            return Err((
                "host-aliases",
                format!("Give at most {MAX_ALIASES} host names in lower case, and no public registry."),
            ));
        }
        if self.comparison.differences.len() > MAX_DIFFERENCES
            || serde_json::json!(self.comparison).to_string().len() > 128 << 10
        {
            return Err(("comparison", format!("A comparison has at most {MAX_DIFFERENCES} differences and 128 kB.")));
        }
        Ok(())
    }
}

/// Sums up the verdicts of the shadows.
pub fn headline(verdicts: &[Verdict]) -> String {
    let count = |wanted| verdicts.iter().filter(|it| **it == wanted).count();
    let others = [(Verdict::Differs, "Different"), (Verdict::Failed, "Failed"), (Verdict::NotCompared, "Not compared")];
    let others = others.map(|(verdict, label)| (count(verdict), label)).into_iter().filter(|it| it.0 > 0);
    let others = String::from_iter(others.map(|(count, label)| format!(" {label}: {count}.")));
    format!("{} of {} workspaces agree.{others}", count(Verdict::Agrees), verdicts.len())
}
