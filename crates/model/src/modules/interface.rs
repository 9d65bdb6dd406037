//! A module's inputs and outputs, for its page and its form.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Component;

use hcl_edit::structure::Body;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Engine;
use crate::code::configuration::{self, blocks, is_configuration, labelled};
use crate::code::{archive, hcl};

/// The limit on all the text that is read from an archive.
const MAX_CODE_BYTES: u64 = 32 << 20;
const MAX_README_BYTES: u64 = 512 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub readme: String,
    pub inputs: BTreeMap<String, Input>,
    pub outputs: BTreeMap<String, Output>,
    /// The constraint on each provider, by its source.
    pub providers: BTreeMap<String, String>,
    /// The resources, each as `TYPE.NAME`.
    pub resources: BTreeSet<String>,
    /// The files that could not be parsed. They may declare more than is listed here.
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Input {
    pub description: String,
    /// The type, as it is written in the code.
    pub kind: String,
    /// The default, as it is written in the code. It is empty if the variable is sensitive.
    pub default: Option<String>,
    pub sensitive: bool,
    pub ephemeral: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    pub description: String,
    pub sensitive: bool,
    pub ephemeral: bool,
}

impl Input {
    pub fn needs_hcl(&self) -> bool {
        let is_loose = self.kind.is_empty() || self.kind == "any";
        configuration::needs_hcl(&self.kind)
            || is_loose && self.default.as_ref().is_some_and(|default| default.starts_with(['[', '{']))
    }

    /// Converts text that was typed into a form to a value of this input's type.
    pub fn fit(&self, typed: &str) -> Result<String, &'static str> {
        let word = typed.trim().to_lowercase();
        match self.kind.as_str() {
            "number" if word.parse::<f64>().is_ok_and(f64::is_finite) => Ok(word),
            "number" => Err("Give a number."),
            "bool" if word == "true" || word == "false" => Ok(word),
            "bool" => Err("Give true or false."),
            // Trim a single line. A text area keeps the newline when someone presses Enter to send the form.
            _ if !typed.trim().contains('\n') => Ok(typed.trim().to_owned()),
            _ => Ok(typed.replace("\r\n", "\n")),
        }
    }
}

/// The type and the default of each variable, as they are written.
fn types_and_defaults(body: &Body) -> BTreeMap<String, [Option<String>; 2]> {
    let read = |block: &hcl_edit::structure::Block| {
        let text = |name| {
            let mut value = block.body.get_attribute(name)?.value.clone();
            hcl_edit::Decorate::decor_mut(&mut value).clear();
            Some(value.to_string())
        };
        Some((block.labels.first()?.as_str().to_owned(), [text("type"), text("default")]))
    };
    body.get_blocks("variable").filter_map(read).collect()
}

fn merge_common_fields(block: &Value, description: &mut String, [sensitive, ephemeral]: [&mut bool; 2]) {
    block["description"].as_str().into_iter().for_each(|text| *description = text.to_owned());
    *sensitive = block["sensitive"].as_bool().unwrap_or(*sensitive);
    *ephemeral = block["ephemeral"].as_bool().unwrap_or(*ephemeral);
}

impl Interface {
    /// Reads the interface from `files`, which holds the contents of one folder's files by name.
    pub fn read(engine: Engine, files: &BTreeMap<String, String>) -> Self {
        let is_readme = |name: &&String| name.eq_ignore_ascii_case("readme.md") || name.eq_ignore_ascii_case("readme");
        let text_of = |name: &String| files[name].trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut it = Self { readme: files.keys().rfind(is_readme).map(text_of).unwrap_or_default(), ..Self::default() };
        for name in configuration::module_files(engine, &Vec::from_iter(files.keys().cloned())) {
            it.add(name, &text_of(name));
        }
        for default in it.inputs.values_mut().filter(|input| input.sensitive).flat_map(|input| &mut input.default) {
            default.clear();
        }
        it
    }

    fn add(&mut self, name: &str, text: &str) {
        let Some(file) = configuration::as_json(name, text) else { return self.unread.push(name.to_owned()) };
        let mut written = hcl::with_body(text, types_and_defaults).unwrap_or_default();
        let declared = |kind| labelled(&file[kind]).filter_map(|(name, content)| Some((name, blocks(content).next()?)));
        for (name, block) in declared("variable") {
            let input = self.inputs.entry(name.clone()).or_default();
            let in_json = || [block["type"].as_str().map(str::to_owned), block.get("default").map(Value::to_string)];
            let [kind, default] = written.remove(name).unwrap_or_else(in_json);
            input.kind = kind.unwrap_or(std::mem::take(&mut input.kind));
            input.default = default.or(input.default.take());
            merge_common_fields(block, &mut input.description, [&mut input.sensitive, &mut input.ephemeral]);
        }
        for (name, block) in declared("output") {
            let output = self.outputs.entry(name.clone()).or_default();
            merge_common_fields(block, &mut output.description, [&mut output.sensitive, &mut output.ephemeral]);
        }
        for (kind, named) in labelled(&file["resource"]) {
            self.resources.extend(labelled(named).map(|(name, _)| format!("{kind}.{name}")));
        }
        let required = configuration::from_json(&file).required_providers;
        self.providers.extend(required.into_iter().map(|(name, it)| (it.source.unwrap_or(name), it.version)));
    }
}

/// A module's archive.
#[derive(Debug)]
pub struct Package {
    /// The folder of the archive in which the module lies.
    pub folder: String,
    pub interface: Interface,
}

impl Package {
    /// Reads an archive. If `folder` is `None`, the module is at the top, or in the one folder that holds everything.
    pub fn read(packed: impl Read, folder: Option<&str>) -> Result<Self, String> {
        let broken = |error: std::io::Error| archive::Refusal::from(error).to_string();
        let (mut texts, mut top_entries) = (BTreeMap::<String, BTreeMap<_, _>>::new(), BTreeSet::new());
        let (mut archive, mut has_code, mut bytes_left) = (archive::open(packed), false, MAX_CODE_BYTES);
        for entry in archive.entries().map_err(broken)? {
            let entry = entry.map_err(broken)?;
            let (path, kind) = (entry.path().map_err(broken)?.into_owned(), entry.header().entry_type());
            let steps = path.components().filter(|step| *step != Component::CurDir);
            let steps = Vec::from_iter(steps.map(|step| step.as_os_str().to_string_lossy().into_owned()));
            if kind.is_symlink() || kind.is_hard_link() {
                let advice = "Pack the file itself, as tar does with --dereference --hard-dereference";
                return Err(format!("{path:?} is a link, which the engines would unpack as an empty file. {advice}."));
            }
            let Some((name, above)) = steps.split_last().filter(|_| kind.is_file()) else { continue };
            if name.ends_with(".tfstate") || name.ends_with(".tfstate.backup") {
                return Err(format!("{path:?} is a state, which every member could then read. Leave it out."));
            }
            top_entries.extend(Some(steps[0].clone()).filter(|top| !top.starts_with('.')));
            has_code |= is_configuration(name);
            let may_be_in_module = folder.map_or(above.len() < 2, |folder| folder == above.join("/"));
            if may_be_in_module && (is_configuration(name) || name.to_lowercase().starts_with("readme")) {
                let (mut bytes, limit) =
                    (Vec::new(), if is_configuration(name) { bytes_left } else { MAX_README_BYTES });
                bytes_left =
                    bytes_left.saturating_sub(entry.take(limit).read_to_end(&mut bytes).map_err(broken)? as u64 + 512);
                if bytes_left == 0 {
                    return Err("The module has more than the limit of 32 MB of code.".into());
                }
                let text = String::from_utf8_lossy(&bytes).into_owned();
                texts.entry(above.join("/")).or_default().insert(name.clone(), text);
            }
        }
        if !has_code {
            return Err("It holds no .tf or .tofu file.".into());
        }
        let wraps = |top: &String| texts.get(top).is_some_and(|files| files.keys().any(|name| is_configuration(name)));
        let only = top_entries.first().filter(|top| top_entries.len() == 1 && wraps(top));
        let folder = folder.or(only.map(String::as_str)).unwrap_or_default().to_owned();
        if !folder.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/+".contains(&byte)) {
            return Err(format!("The engines cannot find a module in {folder:?}. Use letters, digits, ., - and _."));
        }
        let files = texts.remove(&folder).unwrap_or_default();
        let code = files.iter().filter(|(name, _)| is_configuration(name));
        let mut calls = code.flat_map(|(name, text)| configuration::read(name, text).local_sources);
        if let Some(source) = calls.find(|source| crate::code::observed::join(&folder, source).is_none()) {
            return Err(format!("It calls {source:?}, which is outside it. Publish it from a tag, which packs both."));
        }
        Ok(Self { interface: Interface::read(Engine::Tofu, &files), folder })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = r#"
terraform {
  required_providers {
    dns = { source = "acme/dns", version = ">= 2" }
  }
}
variable "zones" {
  description = <<-TEXT
    Where it runs
  TEXT
  type    = list(string) # why
  default = ["a"]
}
variable "key" {
  sensitive = true
  default   = "hush"
}
variable "size" { type = number }
resource "dns_zone" "main" {}
output "id" {
  value     = 1
  sensitive = true
}
"#;

    fn pack(files: &[(&str, &str)]) -> Result<Package, String> {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (name, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            match text.strip_prefix("-> ") {
                Some(target) => {
                    header.set_size(0);
                    header.set_entry_type(tar::EntryType::Symlink);
                    tar.append_link(&mut header, name, target).unwrap();
                }
                None => tar.append_data(&mut header, name, text.as_bytes()).unwrap(),
            }
        }
        Package::read(&tar.into_inner().unwrap().finish().unwrap()[..], None)
    }

    #[test]
    fn both_syntaxes_and_files_from_windows_give_the_same_interface() {
        let native = pack(&[("main.tf", CODE), ("README.md", "# A\nb"), ("examples/main.tf", "variable \"x\" {}")]);
        let native = native.unwrap().interface;
        let zones = &native.inputs["zones"];
        assert_eq!((zones.kind.as_str(), zones.default.as_deref()), ("list(string)", Some("[\"a\"]")));
        assert_eq!((zones.description.as_str(), zones.needs_hcl()), ("Where it runs", true));
        assert_eq!([&native.inputs["key"].default, &native.inputs["size"].default], [&Some(String::new()), &None]);
        assert_eq!([" a\r\n", "a\r\nb\r\n"].map(|it| native.inputs["key"].fit(it).unwrap()), ["a", "a\nb\n"]);
        assert!(native.outputs["id"].sensitive && native.inputs.len() == 3);

        let windows = format!("\u{feff}{}", CODE.replace('\n', "\r\n"));
        let wrapped = pack(&[("./._m", ""), ("./m/main.tf", &windows), ("./m/Readme.MD", "\u{feff}# A\r\nb")]).unwrap();
        assert_eq!((wrapped.folder.as_str(), &wrapped.interface), ("m", &native));

        let json = r#"{"terraform": {"required_providers": {"dns": {"source": "acme/dns", "version": ">= 2"}}},
            "variable": {"zones": {"description": "Where it runs", "type": "list(string)", "default": ["a"]},
                         "key": {"sensitive": true, "default": "hush"}, "size": {"type": "number"}},
            "resource": {"dns_zone": {"main": {}}}, "output": {"id": {"value": 1, "sensitive": true}}}"#;
        assert_eq!(pack(&[("main.tf.json", json), ("README.md", "# A\nb")]).unwrap().interface, native);
    }

    #[test]
    fn what_would_not_work_or_would_leak_is_refused() {
        assert!(pack(&[("README.md", "")]).unwrap_err().contains("no .tf"));
        assert!(pack(&[("a.tf", ""), ("b.tf", "-> a.tf")]).unwrap_err().contains("is a link"));
        assert!(pack(&[("a.tf", ""), ("x/terraform.tfstate", "{}")]).unwrap_err().contains("is a state"));
        assert!(pack(&[("a.tf", "module \"a\" { source = \"../a\" }")]).unwrap_err().contains("outside it"));
        assert_eq!(pack(&[("a.tf", "@ syntax of tomorrow")]).unwrap().interface.unread, ["a.tf"]);
        assert_eq!(pack(&[("modules/a/a.tf", "")]).unwrap().folder, "");
    }
}
