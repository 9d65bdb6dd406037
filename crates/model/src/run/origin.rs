//! What started a run.

crate::text_enum! {
    pub enum Origin {
        Api = "tfe-api",
        Ui = "tfe-ui",
        Cli = "terraform+cloud",
        Upload = "tfe-configuration-version",
        /// A push or a pull request.
        Vcs = "vcs",
        /// An apply in a workspace that the run's workspace depends on.
        Upstream = "tfe-run-trigger",
        Schedule = "schedule",
        DriftCheck = "drift-check",
        DriftRepair = "drift-repair",
        AutoDestroy = "auto-destroy",
    }
}

impl Origin {
    /// Whether such a run counts as activity, which postpones a destroy after inactivity.
    pub fn is_activity(self) -> bool {
        !self.is_low_priority() && !matches!(self, Self::Schedule | Self::AutoDestroy)
    }

    /// Whether such a run comes last in every queue.
    pub fn is_low_priority(self) -> bool {
        matches!(self, Self::DriftCheck | Self::DriftRepair)
    }
}
