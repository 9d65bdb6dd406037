//! Variables as a run receives them, and the rules for saving one.

pub mod files;
pub(crate) mod finder;
pub mod secrets;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::code::hcl;

pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// Linux refuses to start a program with a longer `KEY=value`.
const MAX_ENV_BYTES: usize = (128 << 10) - 2;

/// The names under which HCP Terraform gives facts of a run to the code, both in the environment and as input variables.
pub const RUN_FACTS: [&str; 9] = [
    "TFC_RUN_ID",
    "TFC_WORKSPACE_ID",
    "TFC_WORKSPACE_NAME",
    "TFC_WORKSPACE_SLUG",
    "TFC_PROJECT_ID",
    "TFC_PROJECT_NAME",
    "TFC_CONFIGURATION_VERSION_GIT_BRANCH",
    "TFC_CONFIGURATION_VERSION_GIT_COMMIT_SHA",
    "TFC_CONFIGURATION_VERSION_GIT_TAG",
];

/// Setting one of these would move the state or the job's files out of the executor's control.
pub const RESERVED: &[&str] = &["HOME", "TMPDIR", "TF_CLI_CONFIG_FILE", "TF_DATA_DIR", "TF_PLUGIN_CACHE_DIR"];

/// A shorter secret is not masked. Masking every `1` or `no` would ruin a log or a plan, and would give the value away
/// too.
pub const SHORTEST_SECRET: usize = 4;

/// HCP Terraform's environment variable for `-parallelism`.
pub const PARALLELISM: &str = "TFE_PARALLELISM";

/// Reads the value of [`PARALLELISM`]. An empty one leaves the engine's default.
pub fn parallelism(value: &str) -> Result<Option<u16>, String> {
    match value.trim().parse() {
        _ if value.trim().is_empty() => Ok(None),
        Ok(count @ 1..=256) => Ok(Some(count)),
        _ => Err(format!("{PARALLELISM} must be a whole number from 1 to 256.")),
    }
}

crate::text_enum! {
    pub enum Category {
        Terraform = "terraform",
        Env = "env",
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub key: String,
    pub value: String,
    pub category: Category,
    pub hcl: bool,
    pub sensitive: bool,
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Variable").field("key", &self.key).finish_non_exhaustive()
    }
}

impl Variable {
    /// Checks that the variable can be saved. The error holds the invalid field and the reason, and never quotes the
    /// value.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let is_env = self.category == Category::Env;
        // The keys of environment variables also name `host:port` registries and inputs with hyphens.
        let inner = |c: char| c.is_alphanumeric() || c == '_' || c == '-' || (is_env && (c == '.' || c == ':'));
        // A value in HCL is written to a file of HCL, where a key cannot start with a digit.
        let first = |c: char| c.is_alphabetic() || c == '_' || (c.is_ascii_digit() && !self.hcl);
        let well_formed = self.key.starts_with(first) && self.key.chars().all(inner);
        if !well_formed || self.key.len() > 255 {
            let rule = "A key starts with a letter or underscore, and has at most 255 letters, digits, _ and -.";
            return Err(("key", rule.into()));
        }
        if is_env && RESERVED.contains(&self.key.as_str()) {
            return Err(("key", format!("Furrow sets {} for every job, so it cannot be changed.", self.key)));
        }
        if is_env
            && self.key.starts_with("TF_CLI_ARGS")
            && self.value.replace(['"', '\'', '\\'], "").contains("-destroy")
        {
            return Err((
                "value",
                "With -destroy here, every run would destroy unannounced. Start a destroy run.".into(),
            ));
        }
        if is_env && self.key == PARALLELISM {
            parallelism(&self.value).map_err(|why| ("value", why))?;
        }
        if is_env && self.hcl {
            return Err(("hcl", "An environment variable is always plain text. Turn HCL off.".into()));
        }
        if self.value.len() > MAX_VALUE_BYTES {
            return Err(("value", "The value is larger than the limit of 1 MB.".into()));
        }
        if is_env && (self.value.contains('\0') || self.key.len() + self.value.len() > MAX_ENV_BYTES) {
            return Err(("value", "An environment variable cannot hold a NUL byte or more than 128 kB.".into()));
        }
        if self.hcl {
            hcl::check_constant(&self.value).map_err(|error| ("value", format!("Invalid HCL at {error}.")))?;
        }
        Ok(())
    }

    /// The name of the root module's input that this variable sets, if it sets one.
    pub fn input_name(&self) -> Option<&str> {
        if self.category == Category::Terraform { Some(&self.key) } else { self.key.strip_prefix("TF_VAR_") }
    }

    /// The texts that must not appear in a log.
    pub fn secrets(&self) -> Vec<String> {
        if !self.sensitive {
            return Vec::new();
        }
        let mut secrets = if self.hcl { hcl::check_constant(&self.value).unwrap_or_default() } else { Vec::new() };
        // Credentials often come as JSON, which the code then takes apart.
        let mut parts: Vec<Value> = serde_json::from_str(&self.value).into_iter().collect();
        while let Some(part) = parts.pop() {
            match part {
                Value::String(text) => secrets.push(text),
                Value::Number(number) => secrets.push(number.to_string()),
                Value::Array(items) => parts.extend(items),
                Value::Object(fields) => parts.extend(fields.into_values()),
                _ => {}
            }
        }
        secrets.push(self.value.clone());
        secrets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invalid_field(key: &str, value: &str, category: Category, hcl: bool) -> Option<&'static str> {
        let variable = Variable { key: key.into(), value: value.into(), category, hcl, sensitive: false };
        variable.check().err().map(|(field, _)| field)
    }

    #[test]
    fn an_error_names_the_invalid_field() {
        assert_eq!(invalid_field("my-var", "anything ${at} all", Category::Terraform, false), None);
        assert_eq!(invalid_field("TF_TOKEN_localhost:8443", "x", Category::Env, false), None);
        assert_eq!(invalid_field("a = 1\nb", "1", Category::Terraform, true), Some("key"));
        assert_eq!(invalid_field("TF_DATA_DIR", "/x", Category::Env, false), Some("key"));
        assert_eq!(invalid_field("TF_CLI_ARGS_plan", "-destroy", Category::Env, false), Some("value"));
        assert_eq!(invalid_field(PARALLELISM, " 32\r\n", Category::Env, false), None);
        assert_eq!(invalid_field(PARALLELISM, "0", Category::Env, false), Some("value"));
        assert_eq!(invalid_field("A", "1", Category::Env, true), Some("hcl"));
        assert_eq!(invalid_field("A", "a\0b", Category::Env, false), Some("value"));
        assert_eq!(invalid_field("a", "[1,", Category::Terraform, true), Some("value"));
        assert_eq!(invalid_field("a", &"x".repeat(MAX_VALUE_BYTES + 1), Category::Terraform, false), Some("value"));
    }
}
