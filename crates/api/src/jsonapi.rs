//! The JSON:API documents of requests and responses.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use furrow_platform::{Page, Paged};
use furrow_server::App;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::error::{ApiError, Result};
use crate::extract::{self, JsonBody};
use crate::response::respond;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Identifier {
    #[serde(rename = "type", default)]
    kind: String,
    id: String,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Relationship {
    One { data: Option<Identifier> },
    Many { data: Vec<Identifier> },
}

#[derive(Serialize, ToSchema)]
pub struct Resource<A> {
    #[serde(rename = "type")]
    kind: &'static str,
    id: String,
    pub attributes: A,
    relationships: BTreeMap<&'static str, Relationship>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    links: BTreeMap<&'static str, String>,
}

impl<A: Serialize> Resource<A> {
    pub fn new(kind: &'static str, id: impl Display, attributes: A) -> Self {
        Self { kind, id: id.to_string(), attributes, relationships: BTreeMap::new(), links: BTreeMap::new() }
    }

    /// For an object that HCP Terraform's clients know under another type in some places.
    pub fn of_type(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn link(mut self, name: &'static str, url: Option<String>) -> Self {
        self.links.extend(url.map(|url| (name, url)));
        self
    }

    pub fn related(mut self, name: &'static str, kind: &str, id: Option<impl Display>) -> Self {
        let data = id.map(|id| Identifier { kind: kind.to_owned(), id: id.to_string() });
        self.relationships.insert(name, Relationship::One { data });
        self
    }

    pub fn related_many(mut self, name: &'static str, kind: &str, ids: impl IntoIterator<Item: Display>) -> Self {
        let data = ids.into_iter().map(|id| Identifier { kind: kind.to_owned(), id: id.to_string() }).collect();
        self.relationships.insert(name, Relationship::Many { data });
        self
    }

    /// Serializes the resource for `included`, which mixes resources of several types.
    pub fn erased(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(self).expect("plain data serializes")
    }
}

#[derive(Serialize, ToSchema)]
pub struct One<A> {
    #[schema(inline)]
    pub data: Resource<A>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub included: Vec<Box<RawValue>>,
}

impl<A> From<Resource<A>> for One<A> {
    fn from(data: Resource<A>) -> Self {
        Self { data, included: Vec::new() }
    }
}

impl<A: Serialize> IntoResponse for One<A> {
    fn into_response(self) -> Response {
        respond(&self)
    }
}

pub fn created<A: Serialize>(resource: Resource<A>) -> Response {
    (StatusCode::CREATED, One::from(resource)).into_response()
}

#[derive(Serialize, ToSchema)]
pub struct Many<A> {
    #[schema(inline)]
    data: Vec<Resource<A>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    included: Vec<Box<RawValue>>,
    meta: Meta,
}

#[derive(Serialize, ToSchema)]
struct Meta {
    pagination: Pagination,
    /// Why an action has had no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    notice: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Pagination {
    current_page: i64,
    page_size: i64,
    prev_page: Option<i64>,
    next_page: Option<i64>,
    total_pages: i64,
    total_count: i64,
}

impl<A> Many<A> {
    pub fn of<T>(list: Paged<T>, resource: impl Fn(T) -> Resource<A>) -> Self {
        let pagination = Pagination {
            current_page: list.page.number,
            page_size: if list.page.size == Page::ALL.size { list.total.max(1) } else { list.page.size },
            prev_page: list.previous(),
            next_page: list.next(),
            total_pages: list.pages(),
            total_count: list.total,
        };
        Self {
            data: list.items.into_iter().map(resource).collect(),
            included: Vec::new(),
            meta: Meta { pagination, notice: None },
        }
    }

    pub fn including(self, included: Vec<Box<RawValue>>) -> Self {
        Self { included, ..self }
    }

    pub fn with_notice(mut self, notice: Option<&'static str>) -> Self {
        self.meta.notice = notice;
        self
    }
}

impl<A: Serialize> IntoResponse for Many<A> {
    fn into_response(self) -> Response {
        respond(&self)
    }
}

/// The attributes of a request.
pub trait RequestAttributes: DeserializeOwned {
    /// The HCP Terraform features that Furrow lacks, as paths below `/data/`. A request that sets one is refused.
    const UNSUPPORTED: &[&str] = &[];
    /// Whether a request may come without a body.
    const MAY_BE_ABSENT: bool = false;
}

/// A request document. Clients leave out `type`, and some send no attributes at all.
#[derive(Deserialize, ToSchema)]
pub struct Input<A> {
    #[schema(inline)]
    pub data: InputData<A>,
}

#[derive(Deserialize, ToSchema)]
pub struct InputData<A> {
    pub attributes: A,
    #[serde(default)]
    #[schema(value_type = Object)]
    relationships: Value,
}

impl<A> Input<A> {
    /// The id of the related resource, if the request names one.
    pub fn related(&self, name: &str) -> Option<&str> {
        self.data.relationships[name]["data"]["id"].as_str().filter(|id| !id.is_empty())
    }

    pub fn related_type(&self, name: &str) -> Option<&str> {
        self.data.relationships[name]["data"]["type"].as_str()
    }

    /// Parses the id of the related resource. `noun` names its type in the error.
    pub fn related_id<T: FromStr>(&self, name: &str, noun: &'static str) -> Result<Option<T>> {
        self.related(name).map(|id| extract::id(noun, id)).transpose()
    }

    /// The id of a related resource that the request must name.
    pub fn needed<T: FromStr>(&self, name: &'static str) -> Result<T> {
        let missing = || ApiError::invalid(format!("/data/relationships/{name}"), format!("Name the {name}."));
        self.related_id(name, name)?.ok_or_else(missing)
    }

    /// Returns a to-many relationship, if the request has it.
    pub fn related_list(&self, name: &str) -> Result<Option<Linkage>> {
        let list = Some(&self.data.relationships[name]).filter(|list| !list["data"].is_null());
        let refusal = |_| {
            ApiError::invalid(format!("/data/relationships/{name}"), format!("The {name} must be a list of objects."))
        };
        list.map(Linkage::deserialize).transpose().map_err(refusal)
    }

    /// Returns the ids of a to-many relationship, if the request has it.
    pub fn related_ids<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<Vec<T>>> {
        self.related_list(name)?.map(|list| list.ids()).transpose()
    }
}

/// A list of related objects. Tags come without ids, and with their attributes.
#[derive(Deserialize, ToSchema)]
pub struct Linkage {
    pub data: Vec<Linked>,
}

#[derive(Deserialize, ToSchema)]
pub struct Linked {
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub attributes: Value,
}

impl Linkage {
    pub fn ids<T: FromStr<Err: Display>>(&self) -> Result<Vec<T>> {
        let parse =
            |one: &Linked| one.id.parse().map_err(|why| ApiError::invalid("/data".into(), format!("Wrong id: {why}.")));
        self.data.iter().map(parse).collect()
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(on) => *on,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
    }
}

impl<A: RequestAttributes> FromRequest<App> for Input<A> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        Self::read(JsonBody::<Value>::from_request(request, app).await?.0)
    }
}

impl<A: RequestAttributes> Input<A> {
    pub fn read(mut document: Value) -> Result<Self> {
        if A::MAY_BE_ABSENT && document.as_object().is_some_and(|fields| fields.is_empty()) {
            document = serde_json::json!({"data": {}});
        }
        let Some(data) = document.get_mut("data").and_then(Value::as_object_mut) else {
            return Err(ApiError::invalid("/data".into(), r#"Send {"data": {"attributes": {...}}}."#));
        };
        let attributes = data.entry("attributes").or_insert(Value::Null);
        if attributes.is_null() {
            *attributes = Value::Object(Default::default());
        }
        for path in A::UNSUPPORTED {
            let pointer = format!("/data/{path}");
            if document.pointer(&pointer).is_some_and(is_set) {
                let name = path.rsplit('/').next().unwrap_or(path);
                return Err(ApiError::invalid(pointer, format!("Furrow does not support {name}. Leave it out.")));
            }
        }
        serde_path_to_error::deserialize(document).map_err(|error| {
            let pointer = format!("/{}", error.path().to_string().replace('.', "/"));
            // Keep only the end of serde's message. Its start quotes the value, which may be a secret.
            let cause = error.inner().to_string();
            let cause =
                cause.rsplit_once(", expected ").map_or(cause.clone(), |(_, wanted)| format!("expected {wanted}"));
            ApiError::invalid(pointer.clone(), format!("Wrong type at {pointer}: {cause}."))
        })
    }
}

/// A `deserialize_with` function that distinguishes `null` (clear the value) from an absent field (keep it).
pub fn nullable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(value: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(value).map(Some)
}

/// Parses an enum attribute, ignoring letter case. An empty string counts as absent.
pub fn parse_enum<T: FromStr<Err: Display>>(field: &'static str, typed: Option<String>) -> Result<Option<T>> {
    let typed = typed.map(|typed| typed.trim().to_lowercase()).filter(|typed| !typed.is_empty());
    let parsed = typed.map(|typed| typed.parse()).transpose();
    Ok(parsed.map_err(|error| furrow_platform::Error::invalid(field, format!("The {field} {error}.")))?)
}

/// Parses a list of enums as [`parse_enum`] does, and leaves out the empty strings.
pub fn parse_enums<T: FromStr<Err: Display>>(
    field: &'static str,
    typed: Option<Vec<String>>,
) -> Result<Option<Vec<T>>> {
    typed.map(|all| all.into_iter().filter_map(|it| parse_enum(field, Some(it)).transpose()).collect()).transpose()
}
