//! Adds related objects to an answer.
//!
//! Invariant: an included object is what its own route answers the same caller, so it has passed the same checks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use axum::body::Body;
use axum::extract::{FromRequestParts, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use furrow_platform::Error;
use furrow_platform::visit::ClientInfo;
use furrow_tenancy::workspaces;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::relationships::{self, Relationship, Source};
use super::{Queries, refusal};
use crate::error::{ApiError, Result};
use crate::extract::{Caller, Cli};
use crate::response::{self, MEDIA_TYPE};

/// How many reads one request may cause. A full page with several includes needs a few hundred.
const MAX_READS: usize = 2000;
const READS_AT_ONCE: usize = 4;

/// An object's type and id.
type Key = (String, String);

/// The attributes stay as they were written, since parsing them could round the numbers in users' outputs.
#[derive(Serialize, Deserialize)]
struct Object {
    #[serde(rename = "type")]
    kind: String,
    id: String,
    attributes: Box<RawValue>,
    #[serde(default)]
    relationships: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    links: Option<Value>,
}

#[derive(Serialize, Deserialize)]
struct Document {
    data: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    included: Vec<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

fn broken(error: serde_json::Error) -> ApiError {
    Error::internal("Cannot read an answer of the API", error).into()
}

fn key_in(identifier: &Value) -> Option<Key> {
    Some((identifier["type"].as_str()?.to_owned(), identifier["id"].as_str()?.to_owned()))
}

fn linked(relationship: &Value) -> Vec<Key> {
    let data = &relationship["data"];
    data.as_array().map_or(std::slice::from_ref(data), Vec::as_slice).iter().filter_map(key_in).collect()
}

impl Object {
    fn key(&self) -> Key {
        (self.kind.clone(), self.id.clone())
    }

    /// Puts its id and its attributes into a route's placeholders.
    fn fill(&self, route: &str) -> String {
        let attributes: Value = if route.contains("{id}") {
            json!({"id": self.id})
        } else {
            serde_json::from_str(self.attributes.get()).unwrap_or_default()
        };
        let value = |part: &'_ str| {
            attributes[part.trim_matches(['{', '}'])].as_str().filter(|_| part.starts_with('{')).map(str::to_owned)
        };
        Vec::from_iter(route.split('/').map(|part| value(part).unwrap_or(part.to_owned()))).join("/")
    }
}

impl Document {
    fn is_list(&self) -> bool {
        self.data.get().starts_with('[')
    }

    fn objects(&self) -> Result<Vec<Object>> {
        let data = self.data.get();
        if self.is_list() { serde_json::from_str(data) } else { serde_json::from_str(data).map(|one| vec![one]) }
            .map_err(broken)
    }
}

pub(super) struct Including {
    queries: Queries,
    headers: HeaderMap,
    visit: Option<ClientInfo>,
    /// The answer's own objects, and then the included ones.
    objects: Vec<Object>,
    positions: HashMap<Key, usize>,
    reads: usize,
}

impl Including {
    pub fn new(queries: &Queries, request: &Request) -> Self {
        let (headers, visit) = (request.headers().clone(), request.extensions().get().cloned());
        Self { queries: queries.clone(), headers, visit, objects: Vec::new(), positions: HashMap::new(), reads: 0 }
    }

    fn request(&self, address: &str) -> Result<Request> {
        let mut request = Request::get(address)
            .body(Body::empty())
            .map_err(|error| Error::internal("Cannot include an object", error))?;
        *request.headers_mut() = self.headers.clone();
        self.visit.iter().for_each(|visit| _ = request.extensions_mut().insert(visit.clone()));
        Ok(request)
    }

    /// Reads all pages of a route. The inner error is its answer to a caller who may not see the objects.
    async fn read(&self, route: String) -> Result<Result<Vec<Object>, Response>> {
        let (mut all, mut address) = (Vec::new(), route.clone());
        loop {
            let Ok(response) = self.queries.routes.clone().oneshot(self.request(&address)?).await;
            match response.status() {
                StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => return Ok(Err(response)),
                status if !status.is_success() => {
                    return Err(ApiError::new(status, format!("{route} cannot be included now.")));
                }
                _ => {}
            }
            let document: Document =
                serde_json::from_slice(&response::read(response.into_body()).await?).map_err(broken)?;
            all.extend(document.objects()?);
            let Some(next) = document.meta.and_then(|meta| meta["pagination"]["next-page"].as_i64()) else {
                return Ok(Ok(all));
            };
            address = format!("{route}?page%5Bnumber%5D={next}");
        }
    }

    async fn read_all(&mut self, routes: Vec<String>) -> Result<Vec<Result<Vec<Object>, Response>>> {
        self.reads += routes.len();
        if self.reads > MAX_READS {
            return Err(refusal(format!("That would include over {MAX_READS} objects. Ask for a smaller page.")));
        }
        stream::iter(routes).map(|route| self.read(route)).buffered(READS_AT_ONCE).try_collect().await
    }

    /// A variable set or a pool can have thousands of workspaces, so these are loaded together.
    async fn read_workspaces(&self, keys: Vec<Key>) -> Result<Vec<Object>> {
        let ids = Vec::from_iter(keys.iter().filter_map(|(_, id)| id.parse().ok()));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (app, mut parts) = (&self.queries.app, self.request("/")?.into_parts().0);
        let (Caller(actor), Ok(cli)) =
            (Caller::from_request_parts(&mut parts, app).await?, Cli::from_request_parts(&mut parts, app).await);
        let found = workspaces::find_all(app, &actor, &ids).await?.into_iter();
        found
            .map(|it| serde_json::from_str(crate::v2::workspaces::resource_for(cli, it).erased().get()).map_err(broken))
            .collect()
    }

    fn add(&mut self, object: Object) -> usize {
        *self.positions.entry(object.key()).or_insert_with(|| {
            self.objects.push(object);
            self.objects.len() - 1
        })
    }

    /// Includes what the objects at `owners` link to. Those that the caller may not see are left out.
    async fn follow_links(&mut self, owners: &[usize], name: &str) -> Result<Vec<usize>> {
        let keys = BTreeSet::from_iter(
            owners.iter().filter_map(|&at| self.objects[at].relationships.get(name)).flat_map(linked),
        );
        let missing = keys.iter().filter(|key| !self.positions.contains_key(*key)).cloned();
        let (workspaces, others): (Vec<_>, Vec<_>) = missing.partition(|(kind, _)| kind == "workspaces");
        let others = self.read_all(others.iter().map(|(kind, id)| format!("/{kind}/{id}")).collect()).await?;
        for object in self.read_workspaces(workspaces).await?.into_iter().chain(others.into_iter().flatten().flatten())
        {
            self.add(object);
        }
        Ok(keys.iter().filter_map(|key| self.positions.get(key).copied()).collect())
    }

    /// Includes what a route lists for each of `owners`, and links it. For a single owner, a refusal becomes the answer,
    /// since its client would take an empty list for the truth.
    async fn follow_route(
        &mut self,
        owners: &[usize],
        of: &Relationship,
        route: &str,
        is_strict: bool,
    ) -> Result<Result<Vec<usize>, Response>> {
        let lists = self.read_all(owners.iter().map(|&at| self.objects[at].fill(route)).collect()).await?;
        let mut found = Vec::new();
        for (&owner, list) in owners.iter().zip(lists) {
            let list = match list {
                Err(refusal) if is_strict => return Ok(Err(refusal)),
                Err(_) => continue,
                Ok(list) => list,
            };
            let mut identifiers = Vec::new();
            for mut object in list {
                object.kind = of.target.to_owned();
                if matches!(of.source, Source::Parts(_)) {
                    object.id = format!("{}:{}", self.objects[owner].id, object.id);
                }
                identifiers.push(json!({"type": object.kind, "id": object.id}));
                found.push(self.add(object));
            }
            self.objects[owner].relationships.insert(of.name.to_owned(), json!({"data": identifiers}));
        }
        Ok(Ok(found))
    }

    /// Drops each link that would lead from an included object back to one on the way to it, since go-tfe follows such
    /// a circle for ever. Links to the answer's own objects stay, because those are not among the included.
    fn cut_circles(&mut self, at: usize, first_included: usize, way: &mut Vec<usize>, seen: &mut HashSet<usize>) {
        if !seen.insert(at) {
            return;
        }
        way.push(at);
        let targets = |it: &Value| {
            Vec::from_iter(
                linked(it).iter().filter_map(|key| self.positions.get(key).copied()).filter(|&to| to >= first_included),
            )
        };
        let links = Vec::from_iter(self.objects[at].relationships.iter().map(|(name, it)| (name.clone(), targets(it))));
        for (name, targets) in links {
            if targets.iter().any(|to| way.contains(to)) {
                self.objects[at].relationships.remove(&name);
            } else {
                targets.into_iter().for_each(|to| self.cut_circles(to, first_included, way, seen));
            }
        }
        way.pop();
    }

    /// Objects that the route has included by itself are kept. A path that the answer's type lacks is refused only if
    /// the request `is_read`, since any other has had its effect by now.
    pub async fn complete(mut self, response: Response, paths: &[String], is_read: bool) -> Result<Response> {
        if !response.status().is_success()
            || response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != MEDIA_TYPE)
        {
            return Ok(response);
        }
        let (mut parts, body) = response.into_parts();
        let mut document: Document = serde_json::from_slice(&response::read(body).await?).map_err(broken)?;
        self.objects = document.objects()?;
        self.positions = self.objects.iter().map(Object::key).zip(0..).collect();
        let own = self.objects.len();
        std::mem::take(&mut document.included).into_iter().for_each(|object| _ = self.add(object));

        for path in BTreeSet::from_iter(paths) {
            if let Some(first) = self.objects.first().filter(|_| is_read) {
                relationships::check(Some(&first.kind), path)?;
            }
            let mut owners = Vec::from_iter(0..own);
            for name in path.split('.') {
                let Some(relationship) =
                    owners.first().and_then(|&at| relationships::find(&self.objects[at].kind, name))
                else {
                    break;
                };
                owners = match relationship.source {
                    Source::Linked => self.follow_links(&owners, name).await?,
                    Source::Empty => Vec::new(),
                    Source::Route(route) | Source::Parts(route) => {
                        match self.follow_route(&owners, &relationship, route, is_read && !document.is_list()).await? {
                            Ok(found) => found,
                            Err(refusal) => return Ok(refusal),
                        }
                    }
                };
            }
        }
        let mut seen = HashSet::new();
        (0..self.objects.len()).for_each(|at| self.cut_circles(at, own, &mut Vec::new(), &mut seen));
        document.included = self.objects.split_off(own);
        document.data = match document.is_list() {
            true => serde_json::value::to_raw_value(&self.objects),
            false => serde_json::value::to_raw_value(&self.objects[0]),
        }
        .map_err(broken)?;
        parts.headers.remove(header::CONTENT_LENGTH);
        Ok(Response::from_parts(parts, serde_json::to_vec(&document).map_err(broken)?.into()))
    }
}
