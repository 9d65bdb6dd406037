use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use crate::hosts::github::api::{comment, pull};
use crate::hosts::http::{Http, encode_path, encode_segment, required};
use crate::hosts::{Api, Comment, Pull, Result, Status, basic};

pub(super) struct Gitea(pub Http);

fn repository_path(name: &str, rest: impl std::fmt::Display) -> String {
    format!("repos/{}{rest}", encode_path(name))
}

#[async_trait]
impl Api for Gitea {
    async fn whoami(&self) -> Result<String> {
        required(&self.0.get("user").await?["login"])
    }

    async fn repositories(&self) -> Result<Vec<String>> {
        self.0.list("user/repos?limit=50&page=1", "").await?.iter().map(|it| required(&it["full_name"])).collect()
    }

    async fn find(&self, name: &str) -> Result<String> {
        required(&self.0.get(&repository_path(name, "")).await?["full_name"])
    }

    async fn git_authorization(&self, _: &str) -> Result<String> {
        Ok(basic("furrow", &self.0.token))
    }

    async fn add_hook(&self, name: &str, url: &str, secret: &str) -> Result<()> {
        let hook = json!({
            "type": "gitea", "active": true, "events": ["push", "delete", "pull_request"],
            "config": {"url": url, "secret": secret, "content_type": "json"},
        });
        self.0.post(&repository_path(name, "/hooks"), hook).await.map(drop)
    }

    async fn remove_hooks(&self, name: &str, path: &str) -> Result<()> {
        let all = self.0.list(&repository_path(name, "/hooks?limit=50"), "").await?;
        self.0.delete_hooks(&repository_path(name, "/hooks"), all, ["id", "/config/url"], path).await
    }

    async fn set_status(&self, name: &str, status: &Status) -> Result<()> {
        // Gitea counts a warning as a check that has passed, so a canceled run is a failure here.
        let state = status.state_name(["pending", "success", "failure", "failure"]);
        let body = json!({"state": state, "context": status.name, "description": status.description, "target_url": status.url});
        self.0.post(&repository_path(name, format!("/statuses/{}", status.commit)), body).await.map(drop)
    }

    async fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.0.list(&repository_path(name, "/pulls?state=open&limit=50&page=1"), "").await?.iter().map(pull).collect()
    }

    async fn pull(&self, name: &str, number: i64) -> Result<Pull> {
        pull(&self.0.get(&repository_path(name, format!("/pulls/{number}"))).await?)
    }

    async fn comments(&self, name: &str, number: i64) -> Result<Vec<Comment>> {
        Ok(self
            .0
            .list(&repository_path(name, format!("/issues/{number}/comments")), "")
            .await?
            .iter()
            .map(comment)
            .collect())
    }

    async fn add_comment(&self, name: &str, number: i64, text: &str) -> Result<String> {
        required(
            &self.0.post(&repository_path(name, format!("/issues/{number}/comments")), json!({"body": text})).await?["id"],
        )
    }

    async fn edit_comment(&self, name: &str, _: i64, id: &str, text: &str) -> Result<()> {
        self.0
            .send(
                Method::PATCH,
                &repository_path(name, format!("/issues/comments/{}", encode_segment(id))),
                json!({"body": text}),
            )
            .await
            .map(drop)
    }
}
