//! What a test can do with any server, whether it runs in the test's process or in its own.

use std::ops::Deref;
use std::path::PathBuf;

use furrow_tools::postgres::Postgres;
use tempfile::TempDir;

use super::{Client, Ran, Repo, Value, Workspace, json, psql};

/// The API token of `admin`.
pub const TOKEN: &str = "test-admin-token-0123456789";
pub const ORG: &str = "acme";

/// A server's API, database and scratch folder. It dereferences to a client that acts as `admin`.
pub struct Installation {
    pub(super) client: Client,
    pub(super) folder: TempDir,
    /// The database's URL, or `None` for the embedded Postgres in the folder `data`.
    pub(super) database_url: Option<String>,
}

impl Deref for Installation {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub struct Pool {
    pub id: String,
    pub token: String,
}

impl Pool {
    /// Returns the attributes that make a workspace use this pool.
    pub fn setting(&self) -> Value {
        json!({"execution-mode": "agent", "agent-pool-id": self.id})
    }
}

impl Installation {
    pub fn host(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub async fn pool(&self, name: &str) -> Pool {
        let id = self.create(&format!("/organizations/{ORG}/agent-pools"), json!({"name": name})).await;
        let token = self.send("POST", &format!("/agent-pools/{id}/authentication-tokens"), json!({})).await.data();
        Pool { id, token: token["attributes"]["token"].as_str().unwrap().to_owned() }
    }

    /// Runs SQL on the database, and returns the rows.
    pub async fn sql(&self, statement: &str) -> Ran {
        psql(&self.database(), &[statement]).await
    }

    pub fn database(&self) -> String {
        self.database_url.clone().unwrap_or_else(|| Postgres::url_in(&self.path("data/postgres")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn repo(&self, name: &str, files: &[(&str, &str)]) -> Repo {
        let path = self.path("git").join(name);
        Repo::create(&path, path.display().to_string(), files)
    }

    /// Creates a workspace on a new repository, whose only file holds `code`.
    pub async fn project(&self, name: &str, code: &str, settings: Value) -> Workspace {
        self.workspace(name, &self.repo(name, &[("main.tf", code)]), settings).await
    }

    /// Creates a workspace that has no code.
    pub async fn empty_workspace(&self, organization: &str, name: &str) -> Workspace {
        let id = self.create(&format!("/organizations/{organization}/workspaces"), json!({"name": name})).await;
        Workspace { client: self.client.clone(), id }
    }
}
