//! Rewrites the `v1alpha1` Workspaces in a file of manifests. Its other documents stay as they are.

mod rewrite;
#[cfg(test)]
mod tests;
mod v1alpha1;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Error;

/// Settings that a `v1alpha1` manifest lacks, because they were part of the old operator's configuration.
pub struct Conversion {
    /// The namespace for manifests that name none. It becomes part of the workspace's name.
    pub namespace: String,
    pub token_secret: String,
    pub token_key: String,
    /// The Secret with a key for each sensitive variable that the old operator read from a file.
    pub variables_secret: String,
    /// Replaces each `vcs.token_id`.
    pub oauth_token_id: Option<String>,
}

pub struct Converted {
    pub yaml: String,
    /// What the user should know before applying the result.
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DocumentHeader {
    api_version: Option<String>,
    kind: Option<String>,
    items: Option<Vec<DocumentHeader>>,
}

impl DocumentHeader {
    fn is_v1alpha1_workspace(&self) -> bool {
        self.api_version.as_deref() == Some("app.terraform.io/v1alpha1") && self.kind.as_deref() == Some("Workspace")
    }
}

#[derive(Deserialize)]
struct List {
    items: Vec<v1alpha1::Workspace>,
}

pub fn convert(file: &[u8], conversion: &Conversion) -> Result<Converted, Error> {
    let (text, mut written, mut notes, mut count) = (decode(file)?, Vec::new(), Vec::new(), 0);
    for (line, document) in documents(&text) {
        let Some(header) = parse::<Option<DocumentHeader>>(line, &document)? else { continue };
        let workspaces = if header.is_v1alpha1_workspace() {
            vec![parse(line, &document)?]
        } else if header.items.iter().flatten().any(DocumentHeader::is_v1alpha1_workspace) {
            parse::<List>(line, &document)?.items
        } else {
            written.push(document);
            continue;
        };
        for workspace in workspaces {
            let name = workspace.metadata.name.clone();
            let (new, own) =
                rewrite::workspace(workspace, conversion).map_err(|why| Error(format!("{name}: {why}")))?;
            written.push(serde_saphyr::to_string(&new).map_err(|error| Error(error.to_string()))?);
            notes.extend(own.into_iter().map(|note| format!("{name}: {note}")));
            count += 1;
        }
    }
    if count == 0 {
        return Err(Error("It has no Workspace of app.terraform.io/v1alpha1.".into()));
    }
    Ok(Converted { yaml: written.join("---\n"), notes })
}

/// Decodes UTF-8 or UTF-16. Windows PowerShell writes redirected output as UTF-16.
fn decode(file: &[u8]) -> Result<String, Error> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match file {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8(file.to_vec()).ok(),
    };
    text.ok_or_else(|| Error("It is neither UTF-8 nor UTF-16 text.".into()))
}

/// Splits YAML into documents, each with the number of lines before it. Splitting by line is safe, because no scalar
/// can contain a line that begins with a document marker.
fn documents(text: &str) -> Vec<(usize, String)> {
    let (mut all, mut current) = (Vec::new(), (0, String::new()));
    for (number, line) in text.lines().enumerate() {
        // Concatenated files may each begin with a byte order mark.
        let line = line.trim_start_matches('\u{feff}');
        let rest = line.strip_prefix("---").or(line.strip_prefix("..."));
        match rest.filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t'])).map(str::trim) {
            Some("") => all.push(std::mem::replace(&mut current, (number + 1, String::new()))),
            Some(rest) => all.push(std::mem::replace(&mut current, (number, format!("{rest}\n")))),
            None => current.1.extend([line, "\n"]),
        }
    }
    all.push(current);
    all.retain(|(_, document)| document.lines().map(str::trim).any(|it| !it.is_empty() && !it.starts_with('#')));
    all
}

fn parse<T: DeserializeOwned>(lines_before: usize, document: &str) -> Result<T, Error> {
    // Padding keeps the file's line numbers in errors. Snippets are off, because they could show a nearby secret.
    let (padded, options) = ("\n".repeat(lines_before) + document, serde_saphyr::options! { with_snippet: false });
    serde_saphyr::from_str_with_options(&padded, options)
        .map_err(|error| Error(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
}
