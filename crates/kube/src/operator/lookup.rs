//! Resolves the names and ids in a spec to objects on the server.

use furrow_client::{ApiClient, Resource};
use furrow_model::ids;

use super::report::{Report, ReportContext, Result};
use super::resources::Reference;

/// One organization, as the resource's token sees it.
pub struct Organization<'a> {
    pub api: &'a ApiClient,
    pub name: &'a str,
}

/// Checks that a name or id from a spec is safe to use as one segment of a URL's path.
fn path_segment(text: &str) -> Result<&str> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(Report::invalid(format!("{text:?} is no name or id. One has letters, digits, - and _.")));
    }
    Ok(text)
}

/// Returns an id as the API's answers have it. A spec, or a status from an earlier version, may hold its long form.
pub fn short_id(id: &str) -> String {
    ids::abbreviate(id).unwrap_or_else(|| id.to_owned())
}

pub fn is_same_id(one: &str, other: &str) -> bool {
    short_id(one) == short_id(other)
}

enum Key<'a> {
    Id(&'a str),
    Name(&'a str),
}

fn key(reference: &Reference) -> Result<Key<'_>> {
    match (&reference.id, &reference.name) {
        (Some(id), None) => path_segment(id).map(Key::Id),
        (None, Some(name)) => Ok(Key::Name(name)),
        _ => Err(Report::invalid("Give either id or name.")),
    }
}

impl Organization<'_> {
    pub fn path(&self, rest: &str) -> Result<String> {
        Ok(format!("/organizations/{}{rest}", path_segment(self.name).about("spec.organization")?))
    }

    pub async fn list(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<Resource>> {
        Ok(self.api.list(path, query, usize::MAX).await?)
    }

    /// Resolves `reference` to an id. `list` names the organization's collection to search, such as `teams`.
    pub async fn id(&self, list: &str, reference: &Reference) -> Result<String> {
        let name = match key(reference)? {
            Key::Id(id) => return Ok(short_id(id)),
            Key::Name(_) if list == "workspaces" => return Ok(self.workspace(reference).await?.id),
            Key::Name(name) => name,
        };
        let all = self.list(&self.path(&format!("/{list}"))?, &[]).await?;
        let has_name = |it: &Resource| text(it, "name").to_lowercase() == name.trim().to_lowercase();
        let missing = || Report::missing(format!("The token sees no {name} among the {list} of {}.", self.name));
        all.into_iter().find(has_name).map(|it| it.id).ok_or_else(missing)
    }

    pub async fn ids(&self, list: &str, references: &[Reference]) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for reference in references {
            ids.push(self.id(list, reference).await?);
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    pub async fn workspace(&self, reference: &Reference) -> Result<Resource> {
        let (found, shown) = match key(reference)? {
            Key::Id(id) => (self.workspace_by_id(id).await?, id),
            Key::Name(name) => (self.workspace_by_name(name).await?, name),
        };
        found.ok_or_else(|| Report::missing(format!("The token sees no workspace {shown} in {}.", self.name)))
    }

    pub async fn workspace_by_id(&self, id: &str) -> Result<Option<Resource>> {
        let found = self.find(&format!("/workspaces/{}", path_segment(id)?)).await?;
        match found.as_ref().and_then(|it| it.related("organization")) {
            Some(other) if !other.eq_ignore_ascii_case(self.name) => {
                Err(Report::invalid(format!("spec.organization: The workspace {id} is in {other}.")))
            }
            _ => Ok(found),
        }
    }

    pub async fn workspace_by_name(&self, name: &str) -> Result<Option<Resource>> {
        self.find(&self.path(&format!("/workspaces/{}", path_segment(name)?))?).await
    }

    /// Gets a resource, or `None` if it does not exist. A wrong address or an outsider's token also gets 404 and must
    /// not look like a deletion, so a 404 counts only if the organization can be read.
    pub async fn find(&self, path: &str) -> Result<Option<Resource>> {
        match self.api.get(path).await {
            Err(error) if error.is_not_found() => {
                let _: Resource = self.api.get(&self.path("")?).await.about("spec.organization")?;
                Ok(None)
            }
            found => Ok(Some(found?)),
        }
    }
}

/// Returns a string attribute, or an empty string if the resource has none of that name.
pub fn text<'a>(resource: &'a Resource, name: &str) -> &'a str {
    resource.attributes[name].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_long_id_names_the_same_object_as_its_abbreviation() {
        let long = "ws-035OWoFjJdRNrYsFbbxpjf";
        let short = short_id(long);
        assert_eq!((short.len(), short_id(&short)), ("ws-".len() + 16, short.clone()));
        assert!(is_same_id(long, &short) && is_same_id(&short, long));
        assert!(!is_same_id(long, &ids::WorkspaceId::generate().to_string()));
    }
}
