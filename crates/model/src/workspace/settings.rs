//! The plain settings of a workspace: those that need no lookup and that the API takes and returns in the same form.
//!
//! A field of [`Settings`] is all that the API, its OpenAPI document, storage, the audit log, the permission check and
//! discovery need to know of such a setting. They all work on the struct's JSON.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Environment;
use super::triggers::Triggers;

pub const MAX_APPROVALS: i32 = 10;

/// The one setting that the API has inside `vcs-repo`, and not among the workspace's own attributes.
pub const TAGS_REGEX: &str = "tags-regex";

/// The attribute at fault, and the message for the user.
pub type InvalidSetting = (&'static str, String);

/// The serde names are the API's attribute names, and the fields' doc comments are its descriptions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, rename_all = "kebab-case")]
pub struct Settings {
    /// Let the runs of all of the organization's workspaces read the state.
    pub global_remote_state: bool,
    /// Let the runs of the workspaces in the same project read the state.
    pub project_remote_state: bool,
    /// Give other workspaces' runs only the outputs, through `tfe_outputs` or a Terragrunt `dependency`, and not the
    /// state.
    pub share_outputs_only: bool,
    /// Let the workspace be planned against outputs that another workspace has only planned. Its code and credentials then
    /// get values from that workspace's branches.
    pub upstream_previews: bool,
    /// Run the working directory as a Terragrunt unit.
    pub terragrunt: bool,
    /// Apply plans without waiting for a confirmation.
    pub auto_apply: bool,
    /// Allow destroy runs.
    pub allow_destroy_plan: bool,
    /// How many people other than a run's author must approve it before it applies.
    pub required_approvals: i32,
    /// Plan again after each apply, to find resources that never settle.
    pub convergence_check: bool,
    /// Check for drift, once a day by default.
    pub assessments_enabled: bool,
    /// Apply the code again when a drift check finds drift.
    pub drift_repair: bool,
    /// Let those who may plan start test runs, which create real resources. Otherwise that takes the right to apply.
    pub planners_may_test: bool,
    /// Run the code's tests after each pull request's plan, and fail that run if one of them fails.
    pub test_pull_requests: bool,
    #[serde(flatten)]
    pub environment: Environment,
    #[serde(flatten)]
    pub triggers: Triggers,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            global_remote_state: false,
            project_remote_state: false,
            share_outputs_only: false,
            upstream_previews: false,
            terragrunt: false,
            auto_apply: false,
            allow_destroy_plan: true,
            required_approvals: 0,
            convergence_check: false,
            assessments_enabled: false,
            drift_repair: false,
            planners_may_test: false,
            test_pull_requests: false,
            environment: Environment::default(),
            triggers: Triggers::default(),
        }
    }
}

impl Settings {
    /// Every setting by its name.
    pub fn to_map(&self) -> Map<String, Value> {
        match json!(self) {
            Value::Object(settings) => settings,
            _ => unreachable!("a struct is serialized as an object"),
        }
    }

    /// The settings that are attributes of a workspace in the API, which are all but [`TAGS_REGEX`].
    pub fn to_attributes(&self) -> Map<String, Value> {
        self.to_map().into_iter().filter(|(name, _)| name != TAGS_REGEX).collect()
    }

    /// Returns a copy with the values of `patch`. Only their types are checked; [`Self::validate`] checks the rest.
    pub fn patched(&self, patch: &SettingsPatch) -> Result<Self, InvalidSetting> {
        let mut settings = self.to_map();
        settings.extend(patch.0.clone());
        serde_json::from_value(settings.into()).map_err(|error| ("", format!("A setting has the wrong type: {error}.")))
    }

    /// Checks the values, and returns them in the form in which they are stored and compared.
    pub fn validate(mut self) -> Result<Self, InvalidSetting> {
        self.triggers = self.triggers.validate()?;
        self.environment = self.environment.validate()?;
        if !(0..=MAX_APPROVALS).contains(&self.required_approvals) {
            return Err(("required-approvals", format!("A workspace requires 0 to {MAX_APPROVALS} approvals.")));
        }
        Ok(self)
    }

    /// Whether `patch` asks for anything but the present values. An invalid patch counts as a change.
    pub fn is_changed_by(&self, patch: &SettingsPatch) -> bool {
        self.patched(patch).and_then(Self::validate).as_ref() != Ok(self)
    }
}

/// A JSON merge patch for [`Settings`]: new values by name. The settings that it does not name stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(value_type = Object))]
#[serde(from = "Map<String, Value>")]
pub struct SettingsPatch(Map<String, Value>);

/// Keeps the entries that name a setting. Clients send `null` for a value that they do not set, so `null` is kept only
/// for a setting that is `null` by default.
impl From<Map<String, Value>> for SettingsPatch {
    fn from(mut entries: Map<String, Value>) -> Self {
        let defaults = Settings::default().to_map();
        entries.retain(|name, value| defaults.get(name).is_some_and(|default| !value.is_null() || default.is_null()));
        Self(entries)
    }
}

impl SettingsPatch {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        debug_assert!(Settings::default().to_map().contains_key(name), "{name} is not a workspace setting");
        self.0.insert(name.to_owned(), value.into());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(entries: &Value) -> SettingsPatch {
        SettingsPatch::deserialize(entries).unwrap()
    }

    fn stored() -> Settings {
        let triggers = Triggers { trigger_patterns: vec!["modules/**".into()], ..Triggers::default() };
        Settings { auto_apply: true, required_approvals: 2, triggers, ..Settings::default() }
    }

    #[test]
    fn a_patch_changes_only_the_settings_that_it_gives_a_new_value() {
        let cases = [
            (json!({}), json!({})),
            (json!({"auto-apply": true, "required-approvals": 2}), json!({})),
            (json!({"auto-apply": null, "trigger-patterns": null}), json!({})),
            (json!({"name": "other", "auto_apply": false, "triggers": {"queue-all-runs": true}}), json!({})),
            (json!({"trigger-patterns": [" modules/**\r", ""]}), json!({})),
            (json!({"auto-apply": false}), json!({"auto-apply": false})),
            (json!({"trigger-patterns": []}), json!({"trigger-patterns": []})),
            (json!({"required-approvals": 10}), json!({"required-approvals": 10})),
            (json!({"tags-regex": " ^v ", "drift-repair": true}), json!({"tags-regex": "^v", "drift-repair": true})),
        ];
        for (entries, expected) in cases {
            let before = stored().to_map();
            let mut changed = stored().patched(&patch(&entries)).and_then(Settings::validate).unwrap().to_map();
            changed.retain(|name, value| before[name] != *value);
            assert_eq!(stored().is_changed_by(&patch(&entries)), !changed.is_empty(), "{entries}");
            assert_eq!(Value::from(changed), expected, "{entries}");
        }
    }

    #[test]
    fn an_invalid_patch_names_its_attribute_and_counts_as_a_change() {
        let cases = [
            (json!({"required-approvals": -1}), "required-approvals"),
            (json!({"required-approvals": 11}), "required-approvals"),
            (json!({"trigger-patterns": ["a["]}), "trigger-patterns"),
            (json!({"trigger-prefixes": ["../data"]}), "trigger-prefixes"),
            (json!({"tags-regex": "v("}), "vcs-repo/tags-regex"),
            (json!({"auto-apply": "yes"}), ""),
        ];
        for (entries, attribute) in cases {
            let error = stored().patched(&patch(&entries)).and_then(Settings::validate).unwrap_err();
            assert_eq!(error.0, attribute, "{entries}");
            assert!(stored().is_changed_by(&patch(&entries)), "{entries}");
        }
    }

    #[test]
    fn every_switch_can_be_patched_by_itself() {
        let defaults = Settings::default();
        for (name, is_on) in defaults.to_map().iter().filter_map(|(name, value)| Some((name, value.as_bool()?))) {
            let patch = SettingsPatch::default().with(name, !is_on);
            let mut expected = defaults.to_map();
            expected[name] = json!(!is_on);
            assert_eq!(defaults.patched(&patch).unwrap().to_map(), expected);
            assert!(defaults.is_changed_by(&patch), "{name}");
        }
    }

    #[test]
    fn stored_json_may_lack_settings_and_have_unknown_ones() {
        assert_eq!(Settings::deserialize(json!({})).unwrap(), Settings::default());
        let read = Settings::deserialize(json!({"queue-all-runs": true, "unknown": 1})).unwrap();
        let triggers = Triggers { queue_all_runs: true, ..Triggers::default() };
        assert_eq!(read, Settings { triggers, ..Settings::default() });
    }
}
