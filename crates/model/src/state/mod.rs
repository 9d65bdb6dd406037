//! Reads state files as streams, because a state can be larger than the server's memory.

pub mod contents;
pub mod difference;
pub mod graph;
pub mod inventory;
mod lists;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};

use serde::de::value::MapAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use self::contents::Instance;

/// An output of a state. It is kept as raw JSON, so that numbers keep every digit.
#[derive(Serialize, Deserialize)]
pub struct Output {
    pub value: Box<RawValue>,
    #[serde(rename = "type")]
    pub detailed_type: Box<RawValue>,
    #[serde(default)]
    pub sensitive: bool,
}

impl Output {
    /// The value's kind in HCP Terraform's words.
    pub fn kind(&self) -> &'static str {
        match self.value.get().as_bytes().first() {
            Some(b'"') => "string",
            Some(b'[') => "array",
            Some(b'{') => "object",
            Some(b't' | b'f') => "bool",
            Some(b'n') => "null",
            _ => "number",
        }
    }
}

pub struct Summary {
    pub serial: i64,
    pub lineage: String,
    pub terraform_version: Option<String>,
    pub outputs: BTreeMap<String, Output>,
    /// The number of instances of managed resources.
    pub resources: i64,
    /// The sensitive values of which the state also has an unmarked copy.
    pub copied_secrets: BTreeSet<String>,
    is_encrypted: bool,
}

/// The fields of a state, and of the other files that people mistake for one.
#[derive(Deserialize)]
struct StateFields {
    version: Option<u32>,
    serial: Option<i64>,
    lineage: Option<String>,
    terraform_version: Option<String>,
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
    #[serde(default, deserialize_with = "read_resources")]
    resources: Resources,
    encrypted_data: Option<IgnoredAny>,
    backend: Option<IgnoredAny>,
    format_version: Option<IgnoredAny>,
}

/// Accepts only a JSON object. The derived deserializer would also accept a list of the fields in order.
struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = StateFields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<StateFields, A::Error> {
        StateFields::deserialize(MapAccessDeserializer::new(fields))
    }
}

pub const BACKEND_CONFIGURATION: &str = "it is a backend configuration, such as .terraform/terraform.tfstate, which only \
    says where the state is kept. `tofu state pull` or `terraform state pull` prints the state itself";

impl Summary {
    pub fn read(state: impl Read) -> Result<Self, serde_json::Error> {
        let refuse = |why| Err(serde::de::Error::custom(why));
        let mut state = BufReader::new(state);
        match state.fill_buf().map_err(serde_json::Error::io)? {
            [] => return refuse("it is empty"),
            [0xEF, ..] => return refuse("it begins with a byte-order mark, which the engines cannot read"),
            [0xFE | 0xFF, ..] => return refuse("it is in UTF-16, which the engines cannot read"),
            _ => {}
        }
        let mut json = serde_json::Deserializer::from_reader(state);
        let found = json.deserialize_map(ObjectVisitor)?;
        json.end()?;
        let is_encrypted = found.encrypted_data.is_some();
        if found.version != Some(4) && !is_encrypted {
            return refuse(match (found.backend, found.format_version) {
                (Some(_), _) => BACKEND_CONFIGURATION,
                (_, Some(_)) => "it is what `show -json` prints. `state pull` prints the state itself",
                _ => "Furrow reads only state format 4 (Terraform 0.12 and later)",
            });
        }
        let Some((serial, lineage)) = found.serial.zip(found.lineage) else {
            return refuse("it has no serial or no lineage");
        };
        let StateFields { terraform_version, outputs, resources, .. } = found;
        let labels = [&lineage].into_iter().chain(&terraform_version).chain(outputs.keys());
        if labels.into_iter().any(|label| label.len() > 1024 || label.contains('\0')) {
            return refuse("its lineage, engine version or an output's name is malformed");
        }
        if !(0..i64::MAX / 2).contains(&serial) {
            return refuse("its serial is out of range");
        }
        let Resources { managed: resources, copied_secrets } = resources;
        Ok(Self { serial, lineage, terraform_version, outputs, resources, copied_secrets, is_encrypted })
    }

    /// Whether OpenTofu has encrypted the state. If so, only the serial and the lineage can be read.
    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }
}

#[derive(Default)]
struct Resources {
    managed: i64,
    copied_secrets: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Resource {
    mode: String,
    #[serde(default, deserialize_with = "read_instances")]
    instances: Resources,
}

/// Counts the instances and finds the secrets that they have copied. A summary keeps nothing else of them.
fn read_instances<'de, D: Deserializer<'de>>(instances: D) -> Result<Resources, D::Error> {
    let mut found = Resources::default();
    lists::for_each(instances, |json: Box<RawValue>| {
        // Each sensitive path begins with a `get_attr` step. Most instances have none, so they need not be parsed.
        let marked = Some(json.get()).filter(|json| json.contains("\"get_attr\""));
        let instance = marked.and_then(|json| serde_json::from_str::<Instance>(json).ok());
        found.copied_secrets.extend(instance.iter().flat_map(Instance::copied_secrets));
        found.managed += 1;
    })?;
    Ok(found)
}

fn read_resources<'de, D: Deserializer<'de>>(resources: D) -> Result<Resources, D::Error> {
    let mut all = Resources::default();
    lists::for_each(resources, |Resource { mode, instances }| {
        all.managed += if mode == "managed" { instances.managed } else { 0 };
        all.copied_secrets.extend(instances.copied_secrets);
    })?;
    Ok(all)
}

/// Copies a state that [`Summary::read`] accepts, and replaces its serial. Every other byte stays the same.
pub fn copy_with_serial(from: impl Read, mut to: impl Write, serial: i64) -> io::Result<()> {
    let (mut from, mut last_text) = (BufReader::new(from), Vec::new());
    let (mut depth, mut in_text, mut is_escaped, mut is_serial) = (0i64, false, false, false);
    while let Some(byte) = from.by_ref().bytes().next().transpose()? {
        // 40 bytes are enough for the key "serial" with every letter escaped.
        if in_text && last_text.len() < 40 {
            last_text.push(byte);
        }
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            _ if in_text => in_text = byte != b'"',
            b'"' => (in_text, last_text) = (true, vec![byte]),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b':' => is_serial = depth == 1 && serde_json::from_slice(&last_text).is_ok_and(|it: String| it == "serial"),
            b'0'..=b'9' if is_serial => {
                while from.fill_buf()?.first().is_some_and(u8::is_ascii_digit) {
                    from.consume(1);
                }
                write!(to, "{serial}")?;
                io::copy(&mut from, &mut to)?;
                return to.flush();
            }
            _ => {}
        }
        to.write_all(&[byte])?;
    }
    Err(io::Error::other("it has no serial"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const STATE: &str = r#"{"version": 4, "lineage": "l-1",
        "outputs": {"big": {"value": 123456789012345678901234567890, "type": "number", "sensitive": true}},
        "resources": [
            {"mode": "data", "instances": [{}]},
            {"mode": "managed", "instances": [{"attributes": {"serial": 1}}, {}]}
        ], "serial": 7}"#;

    #[test]
    fn a_summary_counts_managed_instances_and_keeps_digits() {
        let summary = Summary::read(STATE.replace('\n', "\r\n").as_bytes()).unwrap();
        assert_eq!((summary.serial, summary.lineage.as_str(), summary.resources), (7, "l-1", 2));
        let big = &summary.outputs["big"];
        assert_eq!((big.value.get(), big.kind(), big.sensitive), ("123456789012345678901234567890", "number", true));
    }

    #[test]
    fn a_summary_finds_the_sensitive_values_that_have_an_unmarked_copy() {
        let marks = ["input", "alone", "short"].map(|name| serde_json::json!([{"type": "get_attr", "value": name}]));
        let attributes = serde_json::json!({
            "input": "hush-copied", "output": ["hush-copied"], "alone": "hush-alone", "short": "prod", "stage": "prod",
        });
        let instance = serde_json::json!({"attributes": attributes, "sensitive_attributes": marks});
        let state = STATE.replace(r#"{"attributes": {"serial": 1}}"#, &instance.to_string());
        assert_eq!(Summary::read(state.as_bytes()).unwrap().copied_secrets, ["hush-copied".to_owned()].into());
    }

    #[test]
    fn only_the_top_serial_is_rewritten() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        let odd = format!(r#"{{"a": "\"serial\": 1\\", "b": {deep}, "\u0073erial" :107, "c": "\ud800"}}"#);
        for (state, old) in [(STATE, "7}"), (&odd, "107,")] {
            let mut copy = Vec::new();
            copy_with_serial(state.as_bytes(), &mut copy, 12).unwrap();
            assert_eq!(str::from_utf8(&copy).unwrap(), state.replace(old, &format!("12{}", &old[old.len() - 1..])));
        }
    }

    #[test]
    fn encrypted_state_is_state_and_other_json_is_not() {
        let encrypted = r#"{"serial": 3, "lineage": "l", "meta": {}, "encrypted_data": "AAAA"}"#;
        assert!(Summary::read(encrypted.as_bytes()).unwrap().is_encrypted());
        assert!(
            Summary::read(format!("\u{feff}{STATE}").as_bytes()).err().unwrap().to_string().contains("byte-order mark")
        );
        for text in ["", "{}", r#"{"version": 3, "serial": 1, "lineage": "l"}"#] {
            assert!(Summary::read(text.as_bytes()).is_err(), "{text}");
        }
        let list = Summary::read(&br#"[4, 1, "l", null, {}, [], null, null, null]"#[..]);
        assert!(list.err().unwrap().to_string().contains("expected a JSON object"));
        let pointer = Summary::read(&br#"{"version": 3, "backend": {"type": "http", "config": {}}}"#[..]);
        assert!(pointer.err().unwrap().to_string().contains("backend configuration"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_state_that_was_cut_short_is_never_accepted(length in 0..STATE.len()) {
            prop_assert!(Summary::read(&STATE.as_bytes()[..length]).is_err());
        }
    }
}
