//! `/api/v2`, for programs that act as a user. A failed request is reported at once, not repeated.

use std::time::Duration;

use reqwest::{Method, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connection::{Connection, Error, send};

#[derive(Serialize, Deserialize)]
pub struct Resource<A = Value> {
    pub id: String,
    pub attributes: A,
    #[serde(default)]
    pub relationships: Value,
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
        self.connection.request(method, &format!("/api/v2{path}"), &self.token)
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

    /// Hands a body to `sink` piece by piece.
    pub async fn download(&self, path: &str, mut sink: impl FnMut(&[u8]) -> std::io::Result<()>) -> Result<(), Error> {
        let mut response: Response = send(self.request(Method::GET, path).timeout(Duration::from_secs(1800))).await?;
        while let Some(piece) = response.chunk().await? {
            sink(&piece)?;
        }
        Ok(())
    }
}
