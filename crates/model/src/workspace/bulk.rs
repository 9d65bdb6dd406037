//! The settings that can be changed in many workspaces at once.

use serde_json::{Map, Value};

use super::Settings;

/// The one changeable setting that is not a field of [`Settings`].
pub const ENGINE_VERSION: &str = "terraform-version";

/// The settings that a bulk action can change, by their names in the API, each with its default.
pub fn changeable_settings() -> Map<String, Value> {
    let mut settings = Settings::default().to_attributes();
    settings.insert(ENGINE_VERSION.into(), "".into());
    settings
}

/// Converts what a user typed to the type of the setting `name`. Text that does not fit stays text, and is refused later.
pub fn parse_setting(name: &str, typed: &str) -> Value {
    let typed = typed.trim();
    match (changeable_settings().get(name), typed.to_lowercase().as_str()) {
        (Some(Value::Bool(_)), "true" | "on" | "yes") => true.into(),
        (Some(Value::Bool(_)), "false" | "off" | "no") => false.into(),
        (Some(Value::Number(_)), _) => typed.parse::<i64>().map_or_else(|_| typed.into(), Value::from),
        (Some(Value::Array(_)), _) => typed.split_whitespace().collect(),
        _ => typed.into(),
    }
}
