//! An HTTP client for the API and the pages.

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};

use super::{ORG, Repo, Value, Workspace, assert_has, json, until};

/// A header that marks a request to be repeated until the server answers.
const RETRY_HEADER: &str = "x-retry";

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    pub token: String,
    headers: HeaderMap,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let (http, request) = request.build_split();
        let request = request.unwrap();
        let attempt = async || {
            let response = http.execute(request.try_clone().unwrap()).await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            reqwest::Result::Ok(Self {
                status,
                headers,
                text: String::from_utf8_lossy(&response.bytes().await?).into_owned(),
            })
        };
        if !request.headers().contains_key(RETRY_HEADER) {
            return attempt().await.unwrap();
        }
        until("an answer", async || attempt().await.ok().filter(|reply| ![429, 503, 507].contains(&reply.status))).await
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{}: {}", self.status, self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    #[track_caller]
    pub fn data(&self) -> Value {
        self.json()["data"].take()
    }

    #[track_caller]
    pub fn id(&self) -> String {
        self.data()["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn attribute(&self, name: &str) -> String {
        self.data()["attributes"][name].as_str().unwrap().to_owned()
    }

    /// Checks a JSON:API error, and returns the pointer to its cause.
    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        let error = serde_json::from_str::<Value>(&self.text).unwrap()["errors"][0].take();
        assert_eq!(error["status"], status.to_string());
        assert_has(error["detail"].as_str().unwrap(), words);
        error["source"]["pointer"].as_str().unwrap_or_default().to_owned()
    }
}

impl Client {
    pub fn new(url: &str, token: &str) -> Self {
        // No idle connections, which a restarted server would have closed.
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let http = http.redirect(reqwest::redirect::Policy::none()).tls_certs_only([]).build().unwrap();
        Self { http, url: url.to_owned(), token: token.to_owned(), headers: HeaderMap::new() }
    }

    /// Returns a client that repeats its requests while the server, the database or the blob store is down.
    pub fn retrying(&self) -> Self {
        let headers = [(RETRY_HEADER.parse().unwrap(), 1.into())].into_iter().collect();
        Self { headers, ..self.clone() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub async fn page(&self, target: &str) -> Reply {
        Reply::to(self.anonymous("GET", target)).await
    }

    pub async fn submit(&self, target: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::to(self.anonymous("POST", target).form(fields)).await
    }

    /// `target` is a path from the server's root, or a whole URL.
    pub fn anonymous(&self, method: &str, target: &str) -> RequestBuilder {
        let url =
            if target.starts_with('/') { format!("{}{target}", self.url) } else { target.replace("https:", "http:") };
        self.http.request(Method::from_bytes(method.as_bytes()).unwrap(), url).headers(self.headers.clone())
    }

    pub fn request(&self, method: &str, target: &str) -> RequestBuilder {
        self.anonymous(method, target).bearer_auth(&self.token)
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = self.request(method, &format!("/api/v2{path}"));
        Reply::to(if body.is_null() { request } else { request.json(&body) }).await
    }

    pub async fn send(&self, method: &str, path: &str, attributes: Value) -> Reply {
        self.call(method, path, json!({"data": {"attributes": attributes}})).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null).await.data()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await.as_array().unwrap().clone()
    }

    /// Reads every page of a list.
    pub async fn list_all(&self, path: &str) -> Vec<Value> {
        let mut all = Vec::new();
        for number in 1.. {
            let page = self.list(&format!("{path}?page[size]=100&page[number]={number}")).await;
            all.extend_from_slice(&page);
            if page.len() < 100 {
                break;
            }
        }
        all
    }

    pub async fn post(&self, path: &str) -> Reply {
        self.call("POST", path, Value::Null).await
    }

    pub async fn create(&self, path: &str, attributes: Value) -> String {
        self.send("POST", path, attributes).await.data()["id"].as_str().unwrap().to_owned()
    }

    pub async fn find(&self, name: &str) -> Workspace {
        let id = self.get(&format!("/organizations/{ORG}/workspaces/{name}")).await["id"].as_str().unwrap().to_owned();
        Workspace { client: self.clone(), id }
    }

    pub async fn workspace(&self, name: &str, repo: &Repo, settings: Value) -> Workspace {
        self.workspace_in(ORG, name, repo, settings).await
    }

    pub async fn workspace_in(&self, organization: &str, name: &str, repo: &Repo, mut settings: Value) -> Workspace {
        settings["name"] = name.into();
        settings["vcs-repo"]["identifier"] = repo.url.as_str().into();
        let id = self.create(&format!("/organizations/{organization}/workspaces"), settings).await;
        Workspace { client: self.clone(), id }
    }
}
