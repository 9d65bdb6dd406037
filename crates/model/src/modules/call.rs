//! The module that a workspace runs, and the root module that is generated to call it.
//!
//! Invariant: the root module is JSON written by an encoder. Its only expressions are references to names that are
//! valid identifiers, and it contains no variable's value.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Interface, is_name, is_system};
use crate::code::versions::Constraint;
use crate::variables::{Category, Variable};

pub const ROOT_FILE: &str = "main.tf.json";
const DEFAULT_NAME: &str = "this";
const MAX_NAMES: usize = 1000;
/// These are the meta-arguments of a `module` block, so no module can declare a variable with one of these names.
const RESERVED: [&str; 10] =
    ["_", "count", "depends_on", "for_each", "lifecycle", "locals", "provider", "providers", "source", "version"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    pub source: String,
    /// A version constraint for a module from a registry, or a ref for a module from git.
    pub version: String,
    /// The block's label, which is part of each resource's address.
    pub name: String,
    /// The block's earlier labels, oldest first. The root module moves their resources to the present label.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    /// The variables to pass. `None` passes all that the module declares.
    pub variables: Option<Vec<String>>,
    pub outputs: Vec<ExposedOutput>,
}

/// An output of the module that the root module passes on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExposedOutput {
    pub name: String,
    pub sensitive: bool,
}

/// The name of an invalid field, and the reason.
type FieldError = (&'static str, String);

fn is_identifier(name: &str) -> bool {
    name.len() <= 255 && hcl_edit::Ident::try_new(name).is_ok()
}

fn check_names<'a>(field: &'static str, names: impl Iterator<Item = &'a mut String>) -> Result<(), FieldError> {
    let mut seen = BTreeSet::new();
    for name in names {
        *name = name.trim().to_owned();
        let shown: String = name.chars().take(60).collect();
        if !is_identifier(name) {
            return Err((
                field,
                format!("{shown:?} is not a name. One has letters, digits, _ and -, and begins with a letter."),
            ));
        } else if field == "module/variables" && RESERVED.contains(&name.as_str()) {
            return Err((field, format!("No module can have a variable named {name}.")));
        } else if !seen.insert(name.clone()) || seen.len() > MAX_NAMES {
            return Err((field, format!("{shown} is listed twice, or the list has more than {MAX_NAMES} names.")));
        }
    }
    Ok(())
}

impl Call {
    pub fn checked(mut self) -> Result<Self, FieldError> {
        (self.source, self.version) = (self.source.trim().to_owned(), self.version.trim().to_owned());
        if self.name.trim().is_empty() {
            self.name = DEFAULT_NAME.into();
        }
        self.check_source().map_err(|why| ("module/source", why.to_owned()))?;
        self.check_version().map_err(|why| ("module/version", why))?;
        check_names("module/name", [&mut self.name].into_iter())?;
        check_names("module/variables", self.variables.iter_mut().flatten())?;
        check_names("module/outputs", self.outputs.iter_mut().map(|output| &mut output.name))?;
        Ok(self)
    }

    /// Returns this call with the labels of `previous` as its former names, so that it takes over their resources.
    pub fn after(self, previous: &Self) -> Self {
        let names = previous.former_names.iter().chain([&previous.name]);
        Self { former_names: names.filter(|name| **name != self.name).cloned().collect(), ..self }
    }

    /// The `moved` blocks form one chain through all labels, because the engines refuse two moves to the same address.
    fn moved_blocks(&self) -> Vec<Value> {
        let targets = self.former_names.iter().skip(1).chain([&self.name]);
        let block = |(from, to)| json!({"from": format!("module.{from}"), "to": format!("module.{to}")});
        self.former_names.iter().zip(targets).map(block).collect()
    }

    fn check_source(&self) -> Result<(), &'static str> {
        let (package, _, query) = self.source_parts();
        let authority = package.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        let user = authority.and_then(|authority| authority.rsplit_once('@')).map(|(user, _)| user);
        let is_secret_key = |pair: &str| ["sshkey", "aws_access_key_secret"].iter().any(|key| pair.starts_with(key));
        let is_http = package.split_once("://").is_some_and(|(scheme, _)| scheme.to_lowercase().contains("http"));
        // A user name in an HTTP address is usually a token, but Azure DevOps puts the organization's name there.
        let is_token = |user: &str| user.contains(':') || is_http && !package.contains("/_git/");
        if self.source.len() > 1024 || self.source.contains(char::is_control) {
            Err("A source is one line of at most 1024 bytes.")
        } else if self.source.contains("${") || self.source.contains("%{") {
            Err("A source is plain text, and cannot hold a template.")
        } else if user.is_some_and(is_token) || query.split('&').any(is_secret_key) {
            Err(
                "Whoever sees the workspace can read its source, so leave credentials out. Give it a connection or an SSH key.",
            )
        } else if self.source.starts_with('.') {
            Err(
                "A relative path has nothing to start from. Set the repository and its working directory, or give git::ADDRESS//FOLDER.",
            )
        } else if !self.is_from_registry()
            && self.repository().is_none()
            && !package.contains("://")
            && !package.contains("::")
            && !package.contains(".com/")
            && self.local_path().is_none()
        {
            Err(
                "Give a registry address such as HOST/NAMESPACE/NAME/SYSTEM, in which the host has a dot, or one such as git::https://HOST/REPOSITORY.git//FOLDER.",
            )
        } else {
            Ok(())
        }
    }

    fn check_version(&self) -> Result<(), String> {
        let is_ref = self.version.len() <= 255
            && !self.version.starts_with('-')
            && self.version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/+@".contains(&byte));
        if self.version.is_empty() {
            Ok(())
        } else if self.is_from_registry() {
            self.version.parse::<Constraint>().map(drop).map_err(|why| format!("{why}."))
        } else if self.repository().is_none() {
            Err("Only a module from a registry or from git has versions. Leave it out, or for git begin the source with git::.".into())
        } else if self.source_parts().2.split('&').any(|pair| pair.starts_with("ref=")) {
            Err("The source names a ref already. Give only one of the two.".into())
        } else if !is_ref {
            Err("For git, the version is one tag, branch or commit, such as v1.2.0. A constraint needs a registry."
                .into())
        } else {
            Ok(())
        }
    }

    /// Splits the source into the package, the folder in it (with its `//`), and the query.
    fn source_parts(&self) -> (&str, &str, &str) {
        let (rest, query) = self.source.split_once('?').unwrap_or((&self.source, ""));
        let start = rest.find("://").map_or(0, |at| at + 3);
        let (package, folder) = rest.split_at(rest[start..].find("//").map_or(rest.len(), |at| start + at));
        (package, folder, query)
    }

    pub fn is_from_registry(&self) -> bool {
        let is_host =
            |host: &str| host.contains('.') && !host.contains('@') && !matches!(host, "github.com" | "bitbucket.org");
        match self.source_parts().0.split('/').collect::<Vec<_>>()[..] {
            [namespace, name, system] => is_name(namespace) && is_name(name) && is_system(system),
            [host, namespace, name, system] => {
                is_host(host) && is_name(namespace) && is_name(name) && is_system(system)
            }
            _ => false,
        }
    }

    /// The clone address, if the module comes from git.
    pub fn repository(&self) -> Option<String> {
        let package = self.source_parts().0;
        let bare = package.strip_prefix("git::").unwrap_or(package);
        let is_scp = !bare.contains("://") && bare.split_once(':').is_some_and(|(host, _)| host.contains('@'));
        if bare.starts_with("github.com/") || bare.starts_with("bitbucket.org/") {
            return Some(format!("https://{}", Vec::from_iter(bare.split('/').take(3)).join("/")));
        }
        let is_clone_url = bare.contains("://") && (bare.ends_with(".git") || bare.contains("/_git/"));
        let is_git = bare != package || !bare.contains("::") && (is_scp || is_clone_url || bare.starts_with("ssh://"));
        is_git.then(|| bare.to_owned())
    }

    /// Whether the same code can be fetched again later. A tag looks like a branch, so it counts only if it ends in a
    /// version.
    pub fn is_repeatable(&self) -> bool {
        let reference =
            self.source_parts().2.split('&').find_map(|pair| pair.strip_prefix("ref=")).unwrap_or(&self.version);
        let is_commit = reference.len() >= 40 && reference.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_release = reference.char_indices().any(|(at, _)| super::version(&reference[at..]).is_some());
        self.is_from_registry() || self.repository().is_some() && (is_commit || is_release)
    }

    /// The module's path, if it lies on the executor's own disk.
    pub fn local_path(&self) -> Option<&str> {
        let address = self.source_parts().0.rsplit("::").next()?;
        let is_url = address.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"));
        if is_url { Some(address[5..].trim_start_matches("//")) } else { address.starts_with('/').then_some(address) }
    }

    /// The source as the engines need it. They treat a clone address as that of an archive unless it begins with
    /// `git::`.
    fn source_for_engines(&self) -> String {
        let (package, folder, query) = self.source_parts();
        let Some(address) = self.repository() else { return self.source.clone() };
        let package = match address.split_once(':') {
            _ if package.starts_with("github.com/") || package.starts_with("bitbucket.org/") => package.to_owned(),
            Some((host, path)) if !address.contains("://") => {
                format!("git::ssh://{host}/{}", path.trim_start_matches('/'))
            }
            None => format!("git::file://{address}"),
            Some(_) => format!("git::{address}"),
        };
        let reference = (!self.version.is_empty()).then(|| format!("ref={}", self.version.replace('+', "%2B")));
        let query =
            Vec::from_iter([query].into_iter().filter(|it| !it.is_empty()).chain(reference.as_deref())).join("&");
        format!("{package}{folder}{}{query}", if query.is_empty() { "" } else { "?" })
    }

    /// The names of the variables that are passed to the module, and of those that are not. `declared` is `None` until
    /// the module has been fetched.
    pub fn arguments<'a>(&'a self, variables: &'a [Variable], declared: Option<&Interface>) -> [BTreeSet<&'a str>; 2] {
        let declares = |name: &str| declared.filter(|it| it.unread.is_empty()).map(|it| it.inputs.contains_key(name));
        let own = variables.iter().filter(|it| it.category == Category::Terraform).map(|it| it.key.as_str());
        let passed: BTreeSet<_> = match &self.variables {
            Some(listed) => listed.iter().map(String::as_str).collect(),
            None => {
                let from_env = variables.iter().filter_map(|it| it.key.strip_prefix("TF_VAR_"));
                let own = own.clone().filter(|name| declares(name) != Some(false));
                own.chain(from_env.filter(|name| declares(name) == Some(true))).collect()
            }
        };
        let passed: BTreeSet<_> = passed.into_iter().filter(|it| is_identifier(it) && !RESERVED.contains(it)).collect();
        let rest = own.filter(|name| !passed.contains(name)).collect();
        [passed, rest]
    }

    /// The generated root module, in the engines' JSON syntax.
    pub fn root(&self, variables: &[Variable], declared: Option<&Interface>) -> Value {
        let [passed, rest] = self.arguments(variables, declared);
        let mut block: Map<_, _> =
            passed.iter().map(|name| (name.to_string(), format!("${{var.{name}}}").into())).collect();
        block.insert("source".into(), self.source_for_engines().into());
        if let Some(version) =
            self.version.parse::<Constraint>().ok().filter(|it| self.is_from_registry() && !it.is_any())
        {
            block.insert("version".into(), version.to_string().into());
        }
        let output = |ExposedOutput { name, sensitive }: &ExposedOutput| {
            let is_declared_so = declared.and_then(|it| it.outputs.get(name)).is_some_and(|output| output.sensitive);
            (
                name.clone(),
                json!({"value": format!("${{module.{}.{name}}}", self.name), "sensitive": *sensitive || is_declared_so}),
            )
        };
        let outputs: Map<_, _> = self.outputs.iter().map(output).collect();
        // Variables that are not passed are declared too. Otherwise the engine would advise adding blocks to a file
        // that nobody can edit.
        let inputs = passed.union(&rest).filter(|name| is_identifier(name) && !RESERVED.contains(name));
        let input = |name: &str| {
            let own = declared.and_then(|it| it.inputs.get(name));
            // Without a type, the engine reads the value of a `TF_VAR_` variable as a string, whatever it looks like.
            let kind = own.filter(|it| it.needs_hcl()).map(|_| ("type", json!("any")));
            let ephemeral = own.filter(|it| it.ephemeral).map(|_| ("ephemeral", json!(true)));
            let is_secret = variables.iter().any(|it| it.sensitive && it.input_name() == Some(name));
            let sensitive = (is_secret || own.is_some_and(|it| it.sensitive)).then_some(("sensitive", json!(true)));
            Value::from_iter([kind, ephemeral, sensitive].into_iter().flatten())
        };
        let inputs: Map<_, _> = inputs.map(|name| (name.to_string(), input(name))).collect();
        let modules = Map::from_iter([(self.name.clone(), block.into())]);
        // An engine refuses an empty object for a kind of block.
        let all = [("variable", inputs), ("module", modules), ("output", outputs)];
        let mut root: Value = all.into_iter().filter(|(_, blocks)| !blocks.is_empty()).collect();
        if !self.former_names.is_empty() {
            root["moved"] = self.moved_blocks().into();
        }
        root
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn call(source: &str, version: &str) -> Result<Call, FieldError> {
        Call { source: source.into(), version: version.into(), ..Call::default() }.checked()
    }

    fn variable(key: &str) -> Variable {
        let category = if key.starts_with("TF_") { Category::Env } else { Category::Terraform };
        Variable { key: key.into(), value: "${file(\"x\")}".into(), category, hcl: false, sensitive: false }
    }

    #[test]
    fn sources_are_accepted_as_people_write_them() {
        for (source, version, wanted) in [
            (" acme/vpc/aws\r\n", "v1.2", "acme/vpc/aws 1.2.0"),
            ("127.0.0.1:8080/acme/vpc/aws//modules/a", "~> 1.0", "127.0.0.1:8080/acme/vpc/aws//modules/a ~> 1.0"),
            ("github.com/acme/infra/vpc", "v1", "github.com/acme/infra/vpc?ref=v1 "),
            (
                "https://git.test/a.git//vpc?depth=1",
                "vpc/v1+a",
                "git::https://git.test/a.git//vpc?depth=1&ref=vpc/v1%2Ba ",
            ),
            ("https://acme@dev.test/acme/p/_git/r", "", "git::https://acme@dev.test/acme/p/_git/r "),
            ("acme@ssh.test:v3/acme/p/r//vpc?ref=main", "", "git::ssh://acme@ssh.test/v3/acme/p/r//vpc?ref=main "),
            ("ssh://git@git.test/lb-http.git", "", "git::ssh://git@git.test/lb-http.git "),
            ("git::/srv/r", "", "git::file:///srv/r "),
            ("https://files.test/vpc.zip", "", "https://files.test/vpc.zip "),
        ] {
            let block = &call(source, version).unwrap().root(&[], None)["module"]["this"];
            let found = ["source", "version"].map(|key| block[key].as_str().unwrap_or_default()).join(" ");
            assert_eq!(found, wanted);
        }
        for (source, version, words) in [
            ("", "", "registry address"),
            ("localhost:8080/acme/vpc/aws", "", "has a dot"),
            ("./vpc", "", "relative path"),
            ("git::https://git.test/${var.x}", "", "template"),
            ("git::https://token@git.test/a.git", "", "credentials"),
            ("git::ssh://git@git.test/a?sshkey=AAAA", "", "credentials"),
            ("acme/vpc/aws", "main", "not a version"),
            ("git::https://git.test/a", "~> 1", "needs a registry"),
            ("git::https://git.test/a?ref=a", "b", "only one"),
            ("https://files.test/vpc.zip", "1.0.0", "Leave it out"),
        ] {
            assert!(call(source, version).unwrap_err().1.contains(words), "{source} {version}");
        }
        for (version, wanted) in [("", false), ("main", false), ("release-1", false), ("vpc/v1.2.0", true)] {
            assert_eq!(call("git::https://git.test/a", version).unwrap().is_repeatable(), wanted, "{version}");
        }
        for source in ["/srv/m", "file:///srv/m", "git::FILE:///srv/m//a", "git::/srv/m?ref=a"] {
            assert_eq!(call(source, "").unwrap().local_path(), Some("/srv/m"), "{source}");
        }
    }

    #[test]
    fn only_declared_variables_are_passed_and_none_becomes_a_meta_argument() {
        let code = "variable \"size\" { ephemeral = true }\nvariable \"zone\" { type = list(string) }\noutput \"key\" { sensitive = true }";
        let declared = Interface::read(crate::Engine::Tofu, &[("a.tf".into(), code.into())].into());
        let variables = ["size", "other", "count", "source", "provider", "TF_VAR_zone", "TF_VAR_x"].map(variable);
        let outputs = vec![ExposedOutput { name: "key".into(), sensitive: false }];
        let call = Call { outputs, ..call("acme/vpc/aws", "").unwrap() };
        let wanted = json!({
            "variable": {"other": {}, "size": {"ephemeral": true}, "zone": {"type": "any"}},
            "module": {"this": {"source": "acme/vpc/aws", "size": "${var.size}", "zone": "${var.zone}"}},
            "output": {"key": {"value": "${module.this.key}", "sensitive": true}},
        });
        assert_eq!(call.root(&variables, Some(&declared)), wanted);
        assert_eq!(Vec::from_iter(&call.arguments(&variables, None)[0]), [&"other", &"size"]);
        assert!(Call { variables: Some(vec!["count".into()]), ..call }.checked().is_err());
    }

    #[test]
    fn a_sensitive_variable_is_marked_in_the_root() {
        let variables = [Variable { sensitive: true, ..variable("key") }, variable("size")];
        let root = call("acme/vpc/aws", "").unwrap().root(&variables, None);
        assert_eq!(root["variable"], json!({"key": {"sensitive": true}, "size": {}}));
    }

    #[test]
    fn resources_follow_the_label_through_any_renames() {
        let moves = |names: &[&str]| {
            let named = |name: &&str| Call { name: name.to_string(), ..call("acme/vpc/aws", "").unwrap() };
            let last = names.iter().map(named).reduce(|previous, next| next.after(&previous)).unwrap();
            last.root(&[], None)["moved"].take()
        };
        let moved = |from, to| json!({"from": format!("module.{from}"), "to": format!("module.{to}")});
        assert_eq!(moves(&["a", "a"]), Value::Null);
        assert_eq!(moves(&["a", "b", "a"]), json!([moved("b", "a")]));
        assert_eq!(moves(&["a", "b", "c", "b"]), json!([moved("a", "c"), moved("c", "b")]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_template_in_a_root_is_a_plain_reference(
            names in prop::array::uniform3("[ab]{1,2}|[ab$%{}\"/. -]{0,5}"),
            source in "(git::https://a.test/|a/b/)[ab$%{}/?]{1,4}",
            version in "[1$%{]{0,2}",
        ) {
            let [name, key, output] = names;
            let outputs = vec![ExposedOutput { name: output, sensitive: false }];
            if let Ok(call) = (Call { source, version, name, outputs, ..Call::default() }).checked() {
                let references = regex::Regex::new(r#""\$\{(var|module\.[ab-]+|module\.this)\.[ab-]+\}""#).unwrap();
                let root = call.root(&[variable(&key)], None).to_string();
                let rest = references.replace_all(&root, "");
                prop_assert!(!rest.contains("${") && !rest.contains("%{"), "{root}");
            }
        }
    }
}
