//! The resources and outputs inside a state, read one at a time, since a state can be larger than the server's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{Output, lists};
use crate::diff::{self, Value};

/// An attribute whose name contains one of these words is treated as a secret, because older engines do not record what
/// a provider marks as sensitive.
const SECRET_WORDS: [&str; 12] = [
    "api_key",
    "primary_key",
    "secondary_key",
    "password",
    "passphrase",
    "secret",
    "token",
    "private_key",
    "access_key",
    "connection_string",
    "kube_config",
    "bcrypt_hash",
];
/// The shortest value, in bytes, that counts as a copy of a secret. A shorter one, such as `prod`, can equal another
/// attribute by chance.
const MIN_COPY_BYTES: usize = 8;
/// With a longer path to a sensitive value, the whole instance is hidden in place of following it.
const MAX_PATH_BYTES: usize = 1 << 20;
/// An attribute whose name has one of these endings only refers to a secret, as `secret_id` does.
const NON_SECRET_SUFFIXES: [&str; 5] = ["_id", "_arn", "_name", "_algorithm", "_key_file"];

#[derive(Deserialize)]
pub struct Resource {
    /// The module's address, which is empty for the root module.
    #[serde(default)]
    pub module: String,
    mode: String,
    #[serde(rename = "type", default)]
    pub kind: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    provider: String,
    instances: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
pub struct Instance {
    pub index_key: Option<Json>,
    pub deposed: Option<String>,
    status: Option<String>,
    pub(super) attributes: Option<Box<RawValue>>,
    sensitive_attributes: Option<Box<RawValue>>,
    /// The direct and indirect dependencies, in the form that [`Resource::block`] returns.
    pub dependencies: Option<Vec<String>>,
}

impl Resource {
    pub fn is_managed(&self) -> bool {
        self.mode == "managed"
    }

    fn address_in(&self, module: &str) -> String {
        let (dot, mode) = (if module.is_empty() { "" } else { "." }, if self.mode == "data" { "data." } else { "" });
        format!("{module}{dot}{mode}{}.{}", self.kind, self.name)
    }

    pub fn address(&self, instance: &Instance) -> String {
        let key = instance.index_key.as_ref().map(|key| format!("[{key}]")).unwrap_or_default();
        let deposed = instance.deposed.as_ref().map(|key| format!(" (deposed {key})")).unwrap_or_default();
        format!("{}{key}{deposed}", self.address_in(&self.module))
    }

    /// The address of the resource's block in the code, which has no instance keys.
    pub fn block(&self) -> String {
        let (mut path, mut rest) = (String::new(), self.module.as_str());
        while let Some((before, key)) = rest.split_once('[') {
            let mut keys = serde_json::Deserializer::from_str(key).into_iter::<IgnoredAny>();
            keys.next();
            path += before;
            rest = key[keys.byte_offset()..].split_once(']').map_or("", |(_, after)| after);
        }
        self.address_in(&(path + rest))
    }

    /// The provider's source address, such as `registry.opentofu.org/hashicorp/aws`.
    pub fn provider(&self) -> &str {
        self.provider.rsplit_once("provider[\"").and_then(|(_, rest)| rest.split('"').next()).unwrap_or(&self.provider)
    }

    /// The instance's attributes. A value is hidden if it is marked as sensitive, is named like a secret, or contains a
    /// known secret.
    pub fn attributes(&self, instance: &Instance, has_secret: &dyn Fn(&str) -> bool) -> Value {
        let (mut value, has_marks) = instance.marked_attributes();
        // A sensitive value may lie in the part that was not read, and then its copies cannot be found.
        if let Some(omitted) = value.omitted_part().filter(|_| has_marks) {
            return omitted.clone();
        }
        if let Some(result) = value.child(&"result".into()).filter(|_| self.kind == "random_password") {
            result.hide();
        }
        value.hide_recursively(0, &hide_by_name);
        diff::hide_copies(&mut [&mut value], has_secret);
        value
    }
}

impl Instance {
    pub fn is_tainted(&self) -> bool {
        self.status.as_deref() == Some("tainted")
    }

    /// Returns the attributes with the sensitive ones hidden, and whether the state marks any.
    fn marked_attributes(&self) -> (Value, bool) {
        let mut value = Value::start_of_json(self.attributes.as_ref().map_or("{}", |json| json.get()));
        value.children().into_iter().for_each(unwrap_dynamic);
        let mut has_marks = false;
        _ = lists::for_each(self.sensitive_attributes.as_deref().unwrap_or(RawValue::NULL), |path: &RawValue| {
            has_marks = true;
            match path.get() {
                path if path.len() > MAX_PATH_BYTES => value.hide(),
                path => serde_json::from_str::<Vec<Json>>(path).iter().for_each(|path| hide_path(&mut value, path)),
            }
        });
        (value, has_marks)
    }

    /// The sensitive values that the provider has copied whole into an attribute that is not marked, as
    /// `terraform_data` does with its `output`. From there, the code can pass them on to any resource or output.
    pub(crate) fn copied_secrets(&self) -> Vec<String> {
        let (mut value, _) = self.marked_attributes();
        let marked: BTreeSet<_> = value.secrets().into_iter().filter(|it| it.len() >= MIN_COPY_BYTES).collect();
        let (mut copied, mut rest) = (Vec::new(), vec![&mut value]);
        while let Some(part) = rest.pop() {
            match part {
                Value::Text(text) if marked.contains(text) => copied.push(text.clone()),
                part => rest.extend(part.children()),
            }
        }
        copied
    }

    /// The instance's `id` attribute, which is not masked.
    pub(crate) fn id(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Attributes {
            id: String,
        }
        serde_json::from_str::<Attributes>(self.attributes.as_ref()?.get()).ok().map(|attributes| attributes.id)
    }
}

/// Removes the wrapper in which the engines store a dynamically typed attribute together with its type.
fn unwrap_dynamic(attribute: &mut Value) {
    if let Value::Map(fields) = attribute
        && fields.keys().eq(["type", "value"])
        && match &fields["type"] {
            Value::Text(name) => matches!(name.as_str(), "string" | "number" | "bool" | "dynamic"),
            kind => matches!(kind, Value::List(_)),
        }
    {
        *attribute = fields.remove("value").unwrap_or_default();
    }
}

/// Hides the value at `path`. If a step cannot be followed, as into a set, the whole value before that step is hidden.
fn hide_path(attributes: &mut Value, path: &[Json]) {
    let mut place = attributes;
    for (depth, step) in path.iter().enumerate() {
        let key = step["value"].get("value").unwrap_or(&step["value"]);
        match place.child(key).is_some() {
            true => place = place.child(key).expect("it was just found"),
            false if depth == 0 => return,
            false => break,
        }
    }
    place.hide();
}

pub(crate) fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    (SECRET_WORDS.iter().any(|word| name.contains(word)) || name.ends_with("_pass"))
        && !NON_SECRET_SUFFIXES.iter().any(|end| name.ends_with(end))
}

pub(crate) fn hide_by_name(value: &mut Value) {
    if let Value::Map(fields) = value {
        for (name, field) in fields.iter_mut().filter(|(_, field)| !matches!(field, Value::Literal(_))) {
            if is_named_like_a_secret(name) {
                field.hide();
            }
        }
    }
}

struct InstanceVisitor<F>(F);

impl<'de, F: FnMut(&Resource, &Instance)> DeserializeSeed<'de> for &mut InstanceVisitor<F> {
    type Value = BTreeMap<String, Output>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        json.deserialize_any(self)
    }
}

/// Visits both the state, which is a map, and the list of resources in it.
impl<'de, F: FnMut(&Resource, &Instance)> Visitor<'de> for &mut InstanceVisitor<F> {
    type Value = BTreeMap<String, Output>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a state with a list of resources")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(BTreeMap::new())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut state: A) -> Result<Self::Value, A::Error> {
        let mut outputs = None;
        while let Some(key) = state.next_key::<String>()? {
            match key.as_str() {
                "outputs" => outputs = state.next_value()?,
                "resources" => _ = state.next_value_seed(&mut *self)?,
                _ => _ = state.next_value::<IgnoredAny>()?,
            }
        }
        Ok(outputs.unwrap_or_default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        while let Some(resource) = list.next_element::<Resource>()? {
            let visit = |instance: Instance| (self.0)(&resource, &instance);
            let instances = resource.instances.as_deref().unwrap_or(RawValue::NULL);
            lists::for_each(instances, visit).map_err(serde::de::Error::custom)?;
        }
        Ok(BTreeMap::new())
    }
}

/// Calls `visit` for each resource instance, and returns the outputs.
pub fn read(state: impl Read, visit: impl FnMut(&Resource, &Instance)) -> serde_json::Result<BTreeMap<String, Output>> {
    InstanceVisitor(visit).deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(state)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_instance_is_named_and_its_secrets_are_hidden() {
        let typed = |value| json!({"value": value, "type": ["object", {}]});
        let path = json!([{"type": "get_attr", "value": "input"}, {"type": "index", "value": {"value": "pin", "type": "string"}}]);
        let inner = json!({"pin": "hush-1", "size": 2});
        let attributes = json!({"input": typed(&inner), "output": typed(&inner), "db_password": "hush-2", "secret_id": "s", "url": "db://hush-2@host", "doc": "{\"token\": \"hush\"}"});
        let instances = json!([{"index_key": 0, "attributes": attributes, "sensitive_attributes": [path]}]);
        let resource = json!({"module": "module.a[\"x].y\"].module.b[1]", "mode": "data", "type": "t", "name": "n", "instances": instances});

        let mut seen = Vec::new();
        let visit = |resource: &Resource, instance: &Instance| {
            seen.extend([resource.address(instance), resource.block()]);
            let rows = diff::listing(&resource.attributes(instance, &|_| false), diff::MAX_ROWS);
            seen.extend(rows.into_iter().map(|row| format!("{}={}", row.path, row.after.unwrap())));
        };
        read(json!({"resources": [resource]}).to_string().as_bytes(), visit).unwrap();
        let wanted = [
            "module.a[\"x].y\"].module.b[1].data.t.n[0]",
            "module.a.module.b.data.t.n",
            "db_password=(sensitive)",
            "doc=(sensitive)",
            "input.pin=(sensitive)",
            "input.size=2",
            "output.pin=(sensitive)",
            "output.size=2",
            "secret_id=\"s\"",
            "url=(sensitive)",
        ];
        assert_eq!(seen, wanted);
    }
}
