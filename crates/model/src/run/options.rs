//! The options that a run passes to the engine, in addition to its workspace's settings.

use serde::{Deserialize, Serialize};

use crate::code::engine::Engine;

crate::text_enum! {
    /// The kind of a run, as HCP Terraform's `filter[operation]` names it.
    pub enum RunOperation {
        PlanOnly = "plan_only",
        SavePlan = "save_plan",
        RefreshOnly = "refresh_only",
        Destroy = "destroy",
        EmptyApply = "empty_apply",
        PlanAndApply = "plan_and_apply",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    pub destroy: bool,
    pub refresh: bool,
    pub refresh_only: bool,
    pub targets: Vec<String>,
    /// OpenTofu's `-exclude`.
    pub exclude: Vec<String>,
    pub replace: Vec<String>,
    /// Whether to offer to apply a plan that changes nothing.
    pub allow_empty_apply: bool,
    /// Whether to generate code for `import` blocks that have none.
    pub generate_config: bool,
    /// Whether a module workspace takes the newest providers in place of those in its lock file.
    pub upgrade_providers: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            destroy: false,
            refresh: true,
            refresh_only: false,
            targets: Vec::new(),
            exclude: Vec::new(),
            replace: Vec::new(),
            allow_empty_apply: false,
            generate_config: false,
            upgrade_providers: false,
        }
    }
}

impl RunOptions {
    /// Whether the plan leaves some resources out.
    pub fn is_partial(&self) -> bool {
        !self.targets.is_empty() || !self.exclude.is_empty()
    }

    /// Refuses options that the engine would refuse, so that no job is wasted on them.
    pub fn check(&self, engine: Engine) -> Result<(), &'static str> {
        let malformed = |address: &String| address.trim().is_empty() || address.contains(char::is_control);
        if self.refresh_only && self.destroy {
            Err("A run cannot be both refresh-only and a destroy. Choose one.")
        } else if self.refresh_only && !self.refresh {
            Err("A refresh-only run cannot skip the refresh. Choose one.")
        } else if (self.refresh_only || self.destroy) && !self.replace.is_empty() {
            Err("Only an ordinary plan can replace resources, not a destroy or a refresh-only run.")
        } else if self.targets.iter().chain(&self.exclude).chain(&self.replace).any(malformed) {
            Err(
                "A target, exclude or replace address is empty or spans lines. Give one address each, such as aws_instance.web.",
            )
        } else if !self.exclude.is_empty() && engine == Engine::Terraform {
            Err(
                "Terraform has no -exclude, so the run cannot have exclude-addrs. Target the other resources, or use OpenTofu.",
            )
        } else if !self.exclude.is_empty() && !self.targets.is_empty() {
            Err("A run cannot have both target-addrs and exclude-addrs. Choose one.")
        } else {
            Ok(())
        }
    }
}
