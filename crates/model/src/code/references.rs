//! The paths that code refers to.
//!
//! Access times show only the files that exist and are opened. This module finds the rest: calls of `fileexists`, and
//! files that are missing. It searches the text without parsing it, so that it also works in JSON, templates and
//! heredocs. A path that is found wrongly costs only an extra plan.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::observed::{Kind, ancestors, join};

impl crate::Engine {
    /// The name of the file that chooses the engine's version. It lies in the working directory or above it.
    pub fn version_file(self) -> &'static str {
        if self == Self::Tofu { ".opentofu-version" } else { ".terraform-version" }
    }
}

/// Matches the start of a string, and a leading interpolation such as `${path.module}` if there is one.
const STRING_START: &str = r#"\\?"(?:\$\{(?:path\.(?<base>module|root|cwd)|get_terragrunt_dir\(\))\}/?)?"#;

#[derive(Debug, Default, PartialEq)]
pub struct References {
    /// The literal paths that are passed to file functions, relative to the repository's root.
    pub named: Vec<(String, Kind)>,
    /// The literal part of each other string that begins with `./` or `../`. A module or a provider may read these
    /// paths.
    pub mentioned: BTreeSet<String>,
    /// Whether the code computes a path or runs a program, and so may look for any file.
    pub has_unknown_paths: bool,
    /// Whether the code renders a template, which can call file functions too.
    pub has_templates: bool,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is well formed")
}

/// Parses a literal path argument at the start of `text`. Returns whether the path is relative to the module, the path
/// itself, and the text after the argument.
fn literal_argument(text: &str) -> Option<(bool, &str, &str)> {
    static ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(r#"^\s*(?:path\.(?<bare>module|root|cwd)|{STRING_START}(?<path>[^"$%\\\n]*)\\?")\s*[,)]"#))
    });
    let found = ARGUMENT.captures(text)?;
    let is_in_module = found.name("bare").or(found.name("base")).is_some_and(|base| base.as_str() == "module");
    Some((is_in_module, found.name("path").map_or("", |path| path.as_str()), &text[found.get(0)?.end()..]))
}

/// The path that `fileset` lists when it is given `folder` and a literal pattern.
fn listed_by_fileset(folder: &str, glob: &str) -> Option<(String, Kind)> {
    let plain = &glob[..glob.find(['*', '?', '[', '{']).unwrap_or(glob.len())];
    let (known, rest) = glob.split_at(plain.rfind('/').map_or(0, |at| at + 1));
    let kind = if rest.contains('/') || rest.contains("**") { Kind::Tree } else { Kind::Directory };
    Some((join(folder, known)?, kind))
}

/// Reads a file of the module in the folder `module`, for an engine that runs in the folder `root`.
pub fn read(text: &str, module: &str, root: &str) -> References {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let functions = "file(?:exists|set|md5|sha1|sha256|sha512|base64(?:sha256|sha512)?)?|templatefile\
                         |find_in_parent_folders|read_terragrunt_config";
        pattern(&format!(r"\b({functions})([ \t]*)\("))
    });
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^\s*(?:\\?"|\w+[.(\[])"#));
    static PROGRAM: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\bdata\s+"?external\b|"external"\s*:|\brun_cmd\(|\boptional_var_files\b"#));
    static RELATIVE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(r#"(?<source>\bsource"?\s*[=:]\s*)?{STRING_START}(?<path>\.\.?/[^"$%\\*?\n]*)(?<next>.?)"#))
    });

    // In a heredoc, a line that looks like a comment can hold a template.
    let is_comment = |line: &str| ["#", "//"].iter().any(|it| line.trim_start().starts_with(it)) && !line.contains('{');
    let code = Vec::from_iter(text.lines().filter(|line| !is_comment(line))).join("\n");
    let mut found = References { has_unknown_paths: PROGRAM.is_match(&code), ..References::default() };
    for call in CALL.captures_iter(&code) {
        let (function, arguments) = (&call[1], &code[call.get(0).map_or(0, |it| it.end())..]);
        // Skip prose such as "file(s)" and "a file (optional)", which is common in descriptions.
        if function == "file" && (arguments.starts_with("s)") || !call[2].is_empty() && !REFERENCE.is_match(arguments))
        {
            continue;
        }
        found.has_templates |= function == "templatefile";
        let searches_upwards = function == "find_in_parent_folders";
        let argument = match arguments.trim_start() {
            // The nested call is a match of its own.
            nested if nested.starts_with("find_in_parent_folders(") => continue,
            none if searches_upwards && none.starts_with(')') => Some((false, "terragrunt.hcl", none)),
            given => literal_argument(given),
        };
        let Some((is_in_module, path, rest)) = argument else {
            found.has_unknown_paths = true;
            continue;
        };
        if searches_upwards {
            found.named.extend(ancestors(root).filter_map(|folder| Some((join(folder, path)?, Kind::File))));
            continue;
        }
        let Some(path) = join(if is_in_module { module } else { root }, path) else { continue };
        match literal_argument(rest) {
            _ if function != "fileset" => found.named.push((path, Kind::File)),
            Some((_, glob, _)) => found.named.extend(listed_by_fileset(&path, glob)),
            None => found.has_unknown_paths = true,
        }
    }
    for string in RELATIVE.captures_iter(&code) {
        let is_whole = matches!(&string["next"], "\"" | "\\");
        let known = if is_whole { &string["path"] } else { string["path"].rsplit_once('/').unwrap_or_default().0 };
        // A module's source is relative to its caller. Any other path is relative to the folder in which the engine
        // runs.
        let is_in_module =
            string.name("base").map_or(string.name("source").is_some(), |base| base.as_str() == "module");
        found.mentioned.extend(join(if is_in_module { module } else { root }, known));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_paths_are_found_however_they_are_written() {
        let text = "a = fileexists(\"../flag\")\r\nb = templatefile(\n  \"${path.module}/t.tpl\", {})\r\n  # file(var.old)\n\
            c = fileset(path.root, \"../data/*/x.yaml\")\ne = fileset(\"../absent\", \"*\")\n\
            {\"f\": \"${filesha256(\\\"${path.cwd}/../in-json\\\")}\"}\ng = [file(\"/etc/hosts\"), file(\"../../out\"), profile(var.z)]\n\
            description = \"The file(s) to read, or a file (optional)\"\nh = read_terragrunt_config(find_in_parent_folders(\"env.hcl\"), {})";
        let wanted = [
            ("flag", Kind::File),
            ("modules/m/t.tpl", Kind::File),
            ("data", Kind::Tree),
            ("absent", Kind::Directory),
            ("in-json", Kind::File),
            ("env.hcl", Kind::File),
        ];
        let found = read(text, "modules/m", "app");
        assert_eq!(found.named, wanted.map(|(path, kind)| (path.to_owned(), kind)));
        assert!(found.has_templates && !found.has_unknown_paths);
    }

    #[test]
    fn a_computed_path_or_a_program_may_look_for_any_file() {
        for text in [
            "fileexists(var.flag)",
            "fileexists (\n  flag\n)",
            "try(file (local.path), null)",
            "fileexists(\"../envs/${var.env}.yaml\")",
            "fileexists(\"${path.module}/%{ if var.a }a%{ endif }\")",
            "fileexists(\"a\" == var.a ? \"b\" : \"c\")",
            "fileset(path.module, var.pattern)",
            "x = <<EOT\n# ${fileexists(var.flag)}\nEOT",
            "{\"a\": \"${fileexists(var.flag)}\"}",
            "data \"external\" \"probe\" {}",
            "find_in_parent_folders(local.name)",
        ] {
            assert!(read(text, "app", "app").has_unknown_paths, "{text}");
        }
    }

    #[test]
    fn relative_strings_are_mentions() {
        let text = "source = \"../net\"\nchart = \"${path.root}/../charts/${var.name}\"\nurl = \"https://a/../b\"";
        assert_eq!(Vec::from_iter(read(text, "modules/m", "app").mentioned), ["charts", "modules/net"]);
    }
}
