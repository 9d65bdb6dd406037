//! Finds the sensitive values in the output of `show -json PLAN`, and copies the plan without them.
//!
//! The plan is read as a stream. Only one part of it, such as a resource or the configuration, is in memory at a time.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::error::Error;
use std::io::{self, BufReader, Read, Write};

use struson::reader::{JsonReader, ValueType};
use struson::writer::{JsonStreamWriter, JsonWriter};

use crate::diff::{Value, json_reader, read_value};
use crate::state::contents::{hide_by_name, is_named_like_a_secret};
use crate::variables::secrets::Secrets;

/// The text that replaces a removed value of any type.
pub const REMOVED: &str = "(sensitive)";

/// The objects that grow with the number of resources, and so are read member by member.
const LARGE_OBJECTS: [&str; 6] = ["", "planned_values", "prior_state", "values", "root_module", "child_modules"];
/// The fields that hold users' values, each with a field that marks the sensitive ones.
const MARKED_FIELDS: [(&str, &str); 6] = [
    ("before", "before_sensitive"),
    ("before", "after_sensitive"),
    ("after", "before_sensitive"),
    ("after", "after_sensitive"),
    ("values", "sensitive_values"),
    ("config_values", "config_sensitive"),
];
/// The fields in which both the keys and the values come from the user.
const DATA_FIELDS: [&str; 14] = [
    "before",
    "after",
    "values",
    "value",
    "default",
    "constant_value",
    "config_values",
    "identity",
    "before_sensitive",
    "after_sensitive",
    "after_unknown",
    "sensitive_values",
    "config_sensitive",
    "config_unknown",
];
const ADDRESS_FIELDS: [&str; 6] = ["address", "previous_address", "module_address", "module", "resource", "to_display"];
/// The fields whose texts come from the engine or from names in the code.
const NAME_FIELDS: [&str; 13] = [
    "actions",
    "action_reason",
    "depends_on",
    "format_version",
    "full_name",
    "kind",
    "mode",
    "name",
    "provider_config_key",
    "provider_name",
    "status",
    "terraform_version",
    "type",
];

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The parts of a plan that must not be shown.
#[derive(Default)]
pub struct Sensitive {
    pub texts: BTreeSet<String>,
    /// The names of the sensitive root variables. Their values are removed even if they are too short to be in `texts`.
    pub variables: BTreeSet<String>,
}

impl Sensitive {
    /// Adds what the plan marks as sensitive, and the values of the sensitive root variables.
    pub fn find_in(mut self, plan: impl Read) -> io::Result<Self> {
        let mut variables = Value::Null;
        copy(plan, io::sink(), &mut |name, part| {
            hide_marked(name, part);
            self.texts.extend(part.secrets());
            if name == "variables" {
                variables = part.clone();
            } else if name == "configuration"
                && let Some(root) = field(part, "root_module")
            {
                self.variables.extend(sensitive_variables(root));
            }
        })?;
        self.hide_variables(&mut variables);
        self.texts.extend(variables.secrets());
        Ok(self)
    }

    /// Copies the plan that [`Self::find_in`] has read. Each value that is sensitive, or that contains a sensitive
    /// text, becomes [`REMOVED`].
    pub fn remove_from(&self, plan: impl Read, target: impl Write) -> io::Result<()> {
        let secrets = Secrets::new(&self.texts);
        copy(plan, target, &mut |name, part| {
            hide_marked(name, part);
            if name == "variables" {
                self.hide_variables(part);
            }
            // A data source that was read while planning has no change, and older engines mark its values nowhere else.
            // So the names of its attributes decide.
            if field(part, "mode").is_some_and(|mode| *mode == Value::Text("data".into()))
                && let Some(values) = field(part, "values")
            {
                values.hide_recursively(0, &hide_by_name);
            }
            hide_texts(name, part, &secrets);
        })
    }

    fn hide_variables(&self, variables: &mut Value) {
        let sensitive = members(variables).filter(|(name, _)| self.variables.contains(*name));
        sensitive.filter_map(|(_, variable)| field(variable, "value")).for_each(Value::hide);
    }
}

fn field<'a>(value: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    if let Value::Map(fields) = value { fields.get_mut(name) } else { None }
}

fn members(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    let fields = if let Value::Map(fields) = value { Some(fields) } else { None };
    fields.into_iter().flatten()
}

fn is_true(value: &Value) -> bool {
    matches!(value, Value::Literal(word) if word == "true")
}

fn is_sensitive(declaration: &mut Value) -> bool {
    field(declaration, "sensitive").is_some_and(|mark| is_true(mark))
}

/// Hides the values that the plan marks as sensitive in one part. `name` is the key of the part or of the list that
/// holds it.
fn hide_marked(name: &str, part: &mut Value) {
    match name {
        "variables" => {}
        "outputs" => {
            for (_, output) in members(part) {
                if is_sensitive(output) {
                    field(output, "value").into_iter().for_each(Value::hide);
                }
            }
        }
        "output_changes" => members(part).for_each(|(_, change)| hide_marked_fields(change)),
        "configuration" => {
            for (_, provider) in field(part, "provider_config").into_iter().flat_map(members) {
                field(provider, "expressions").into_iter().for_each(hide_credentials);
            }
            field(part, "root_module").into_iter().for_each(hide_in_module);
        }
        _ => hide_marked_fields(part),
    }
}

fn hide_marked_fields(object: &mut Value) {
    for (name, marks) in MARKED_FIELDS {
        if let Some(marks) = field(object, marks).cloned()
            && let Some(value) = field(object, name)
        {
            follow_marks(value, &marks);
        }
    }
    for inner in ["change", "resource_change", "action_invocation"] {
        field(object, inner).into_iter().for_each(hide_marked_fields);
    }
}

/// Hides each part of `value` for which `marks` is `true`. `marks` has the same shape as the value.
fn follow_marks(value: &mut Value, marks: &Value) {
    match (value, marks) {
        (value, marks) if is_true(marks) => value.hide(),
        (Value::Map(fields), Value::Map(marks)) => {
            for (name, value) in fields {
                marks.get(name).into_iter().for_each(|marks| follow_marks(value, marks));
            }
        }
        (Value::List(items), Value::List(marks)) => {
            items.iter_mut().zip(marks).for_each(|(item, marks)| follow_marks(item, marks));
        }
        _ => {}
    }
}

/// Hides the arguments of a provider that are named like secrets. A plan does not mark a provider's arguments.
fn hide_credentials(expressions: &mut Value) {
    for (name, expression) in members(expressions) {
        if is_named_like_a_secret(name) {
            field(expression, "constant_value").into_iter().for_each(Value::hide);
        }
    }
    expressions.children().into_iter().for_each(hide_credentials);
}

fn sensitive_variables(module: &mut Value) -> Vec<String> {
    let variables = field(module, "variables").into_iter().flat_map(members);
    variables.filter_map(|(name, variable)| is_sensitive(variable).then(|| name.clone())).collect()
}

/// Hides the defaults of sensitive variables, and the constants that module calls pass to such variables.
fn hide_in_module(module: &mut Value) {
    for (_, variable) in field(module, "variables").into_iter().flat_map(members) {
        if is_sensitive(variable) {
            field(variable, "default").into_iter().for_each(Value::hide);
        }
    }
    for (_, call) in field(module, "module_calls").into_iter().flat_map(members) {
        for name in field(call, "module").map(sensitive_variables).unwrap_or_default() {
            let argument = field(call, "expressions").and_then(|arguments| field(arguments, &name));
            argument.and_then(|argument| field(argument, "constant_value")).into_iter().for_each(Value::hide);
        }
        field(call, "module").into_iter().for_each(hide_in_module);
    }
}

/// Hides each value that contains a secret. Only the keys of an address are masked, so that programs can still parse
/// it.
fn hide_texts(name: &str, value: &mut Value, secrets: &Secrets) {
    match value {
        value if DATA_FIELDS.contains(&name) => value.hide_where(&|text| secrets.are_in(text)),
        Value::Map(fields) => fields.iter_mut().for_each(|(name, value)| hide_texts(name, value, secrets)),
        Value::List(items) => items.iter_mut().for_each(|item| hide_texts(name, item, secrets)),
        Value::Text(address) if ADDRESS_FIELDS.contains(&name) => *address = secrets.mask_address(address),
        Value::Text(text) if !NAME_FIELDS.contains(&name) => *text = secrets.mask(text).into_owned(),
        _ => {}
    }
}

/// Copies the plan, and lets `edit` change each part on the way.
fn copy(plan: impl Read, target: impl Write, edit: &mut dyn FnMut(&str, &mut Value)) -> io::Result<()> {
    let (mut reader, mut writer) = (json_reader(BufReader::new(plan)), JsonStreamWriter::new(target));
    // The parser's own message is dropped, because it could quote a value.
    copy_value("", &mut reader, &mut writer, edit).map_err(|_| io::Error::other("it is cut short or is not JSON"))?;
    writer.finish_document().map(drop)
}

fn copy_value(
    name: &str,
    reader: &mut impl JsonReader,
    writer: &mut impl JsonWriter,
    edit: &mut dyn FnMut(&str, &mut Value),
) -> Result<()> {
    match reader.peek()? {
        ValueType::Object if LARGE_OBJECTS.contains(&name) => {
            reader.begin_object()?;
            writer.begin_object()?;
            while reader.has_next()? {
                let name = reader.next_name_owned()?;
                writer.name(&name)?;
                copy_value(&name, reader, writer, edit)?;
            }
            reader.end_object()?;
            Ok(writer.end_object()?)
        }
        ValueType::Array => {
            reader.begin_array()?;
            writer.begin_array()?;
            while reader.has_next()? {
                copy_value(name, reader, writer, edit)?;
            }
            reader.end_array()?;
            Ok(writer.end_array()?)
        }
        _ => {
            let mut part = read_value(reader)?;
            edit(name, &mut part);
            write_value(&part, writer)
        }
    }
}

fn write_value(value: &Value, writer: &mut impl JsonWriter) -> Result<()> {
    match value {
        Value::Null | Value::Unknown | Value::Omitted(_) => writer.null_value()?,
        Value::Secret(_) => writer.string_value(REMOVED)?,
        Value::Text(text) => writer.string_value(text)?,
        Value::Literal(word) => match word.parse() {
            Ok(boolean) => writer.bool_value(boolean)?,
            Err(_) => writer.number_value_from_string(word)?,
        },
        Value::List(items) => {
            writer.begin_array()?;
            items.iter().try_for_each(|item| write_value(item, writer))?;
            writer.end_array()?;
        }
        Value::Map(fields) => {
            writer.begin_object()?;
            for (name, value) in fields {
                writer.name(name)?;
                write_value(value, writer)?;
            }
            writer.end_object()?;
        }
    }
    Ok(())
}
