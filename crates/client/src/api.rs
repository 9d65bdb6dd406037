//! `/api/v2`, for programs that act as a user. A failed request is reported at once, not repeated.

use reqwest::{Method, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connection::{Connection, Error, TRANSFER_TIMEOUT, send};

#[derive(Serialize, Deserialize)]
pub struct Resource<A = Value> {
    pub id: String,
    pub attributes: A,
    #[serde(default)]
    pub relationships: Value,
    #[serde(default, skip_serializing)]
    pub links: Value,
}

#[derive(Deserialize)]
struct Document<T> {
    data: T,
    #[serde(default)]
    meta: Value,
}

pub struct ApiClient {
    connection: Connection,
    token: String,
}

impl ApiClient {
    pub fn new(connection: Connection, token: String) -> Self {
        Self { connection, token }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let root = if path.starts_with("/api/") { "" } else { "/api/v2" };
        self.connection.request(method, &format!("{root}{path}"), &self.token)
    }

    pub async fn get<A: DeserializeOwned>(&self, path: &str) -> Result<Resource<A>, Error> {
        Ok(send(self.request(Method::GET, path)).await?.json::<Document<_>>().await?.data)
    }

    /// Up to `most` items, from as many pages as that takes.
    pub async fn list<A: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        most: usize,
    ) -> Result<Vec<Resource<A>>, Error> {
        let (mut items, mut next) = (Vec::new(), Some(1));
        while let Some(number) = next.filter(|_| items.len() < most) {
            let request =
                self.request(Method::GET, path).query(query).query(&[("page[number]", number), ("page[size]", 100)]);
            let page: Document<Vec<Resource<A>>> = send(request).await?.json().await?;
            next = page.meta["pagination"]["next-page"].as_u64();
            items.extend(page.data);
        }
        items.truncate(most);
        Ok(items)
    }

    pub async fn create(&self, path: &str, data: Value) -> Result<Resource, Error> {
        self.write(Method::POST, path, data).await
    }

    pub async fn update(&self, path: &str, data: Value) -> Result<Resource, Error> {
        self.write(Method::PATCH, path, data).await
    }

    async fn write(&self, method: Method, path: &str, data: Value) -> Result<Resource, Error> {
        Ok(send(self.request(method, path).json(&json!({"data": data}))).await?.json::<Document<_>>().await?.data)
    }

    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        send(self.request(Method::DELETE, path)).await.map(drop)
    }

    pub async fn act(&self, path: &str, body: &Value) -> Result<(), Error> {
        send(self.request(Method::POST, path).json(body)).await.map(drop)
    }

    /// A document that is not JSON:API.
    pub async fn plain(&self, path: &str, query: &[(&str, &str)]) -> Result<Value, Error> {
        Ok(send(self.request(Method::GET, path).query(query).timeout(TRANSFER_TIMEOUT)).await?.json().await?)
    }

    /// Sends a file to one of a resource's links, by way of this client's own address for the server.
    pub async fn upload(&self, link: &Value, file: std::fs::File) -> Result<(), Error> {
        let url = link.as_str().and_then(|link| url::Url::parse(link).ok());
        let url = url.ok_or_else(|| std::io::Error::other("the server gave no address to upload to"))?;
        let body = reqwest::Body::wrap_stream(tokio_util::io::ReaderStream::with_capacity(
            tokio::fs::File::from_std(file),
            256 << 10,
        ));
        send(self.request(Method::PUT, url.path()).timeout(TRANSFER_TIMEOUT).body(body)).await.map(drop)
    }

    /// Hands a body to `sink` piece by piece.
    pub async fn download(&self, path: &str, mut sink: impl FnMut(&[u8]) -> std::io::Result<()>) -> Result<(), Error> {
        let mut response: Response = send(self.request(Method::GET, path).timeout(TRANSFER_TIMEOUT)).await?;
        while let Some(piece) = response.chunk().await? {
            sink(&piece)?;
        }
        Ok(())
    }
}
