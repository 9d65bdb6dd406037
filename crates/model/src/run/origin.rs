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
        /// A plan in a workspace whose outputs the run's workspace reads.
        Preview = "preview",
    }
}

impl Origin {
    /// Whether such a run counts as activity, which postpones a destroy after inactivity.
    pub fn is_activity(self, plan_only: bool) -> bool {
        match self {
            Self::Schedule | Self::AutoDestroy => false,
            Self::Upstream => !plan_only,
            _ => !self.is_low_priority(),
        }
    }

    /// Whether such a run comes last in every queue.
    pub fn is_low_priority(self) -> bool {
        matches!(self, Self::DriftCheck | Self::DriftRepair | Self::Preview)
    }

    /// Whether such a run only looks, and so runs no scripts after its plan.
    pub fn only_looks(self) -> bool {
        matches!(self, Self::DriftCheck | Self::Preview)
    }
}
