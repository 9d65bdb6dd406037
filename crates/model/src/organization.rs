//! The plain settings of an organization.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::workspace::InvalidSetting;

/// From five minutes, which leaves time to undo the setting, to a year.
const SESSION_MINUTES: std::ops::RangeInclusive<u32> = 5..=525_600;

/// The serde names are the API's attribute names, and the fields' doc comments are its descriptions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, rename_all = "kebab-case")]
pub struct OrganizationSettings {
    /// After how many minutes without a request a member's browser session ends. `null` sets no limit.
    pub session_timeout: Option<u32>,
    /// After how many minutes a member's browser session ends in any case. `null` leaves that to the server.
    pub session_remember: Option<u32>,
    /// Check every workspace for drift, whatever its own setting says.
    pub assessments_enforced: bool,
    /// Let a workspace's admins delete it while it has resources. Otherwise only owners may.
    pub allow_force_delete_workspaces: bool,
    /// Keep the cost estimates that workflows' scripts hand in.
    pub cost_estimation_enabled: bool,
    /// Kept for HCP Terraform's clients. Furrow always cancels the plans of a pull request's older commits.
    pub speculative_plan_management_enabled: bool,
    /// Kept for HCP Terraform's clients. Furrow always sends one status for all workspaces.
    pub aggregated_commit_status_enabled: bool,
    /// Kept for HCP Terraform's clients. A pull request that affects no workspace always passes.
    pub send_passing_statuses_for_untriggered_speculative_plans: bool,
    /// Kept for HCP Terraform's clients. To fill the team of owners from single sign-on, set its `sso-team-id`.
    pub owners_team_saml_role_id: Option<String>,
    /// Kept for HCP Terraform's clients. Furrow has no stacks.
    pub stacks_enabled: bool,
}

impl Default for OrganizationSettings {
    fn default() -> Self {
        Self {
            session_timeout: None,
            session_remember: None,
            assessments_enforced: false,
            allow_force_delete_workspaces: true,
            cost_estimation_enabled: true,
            speculative_plan_management_enabled: true,
            aggregated_commit_status_enabled: false,
            send_passing_statuses_for_untriggered_speculative_plans: false,
            owners_team_saml_role_id: None,
            stacks_enabled: false,
        }
    }
}

impl OrganizationSettings {
    /// Returns a copy with the values of `patch` that name a setting. `null` clears a setting that can be empty, and
    /// leaves any other as it is.
    pub fn patched(&self, patch: &Map<String, Value>) -> Result<Self, InvalidSetting> {
        let (defaults, mut values, mut it) = (json!(Self::default()), json!(self), self.clone());
        for (name, value) in patch {
            if defaults.get(name).is_some_and(|default| !value.is_null() || default.is_null()) {
                values[name] = value.clone();
                it = Self::deserialize(&values).map_err(|_| ("", format!("The {name} has the wrong type.")))?;
            }
        }
        for (name, minutes) in [("session-timeout", it.session_timeout), ("session-remember", it.session_remember)] {
            if minutes.is_some_and(|minutes| !SESSION_MINUTES.contains(&minutes)) {
                let (least, most) = SESSION_MINUTES.into_inner();
                return Err((name, format!("Give the {name} as {least} to {most} minutes, or leave it empty.")));
            }
        }
        if it.owners_team_saml_role_id.as_ref().is_some_and(|id| id.len() > 255 || id.contains(char::is_control)) {
            return Err(("owners-team-saml-role-id", "A role's id is one line of at most 255 bytes.".into()));
        }
        Ok(it)
    }
}
