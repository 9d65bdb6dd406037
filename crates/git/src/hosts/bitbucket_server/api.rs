use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use crate::hosts::http::{Http, account, encode_segment, required, text, time, unexpected_response};
use crate::hosts::{Api, Comment, Credentials, Pull, Result, Status, basic};

pub(super) struct BitbucketServer {
    http: Http,
    /// Git accepts a person's token only together with their username.
    username: String,
}

impl BitbucketServer {
    pub fn new(http: Http, credentials: &Credentials) -> Self {
        Self { http, username: credentials.username.clone() }
    }
}

fn repository_path(name: &str, rest: impl std::fmt::Display) -> String {
    let (key, slug) = name.split_once('/').unwrap_or((name, ""));
    format!("rest/api/1.0/projects/{}/repos/{}{rest}", encode_segment(key), encode_segment(slug))
}

fn name_of(repository: &Value) -> Result<String> {
    Ok(format!("{}/{}", required(&repository["project"]["key"])?, required(&repository["slug"])?))
}

fn pull(it: &Value) -> Result<Pull> {
    let (from, to) = (&it["fromRef"], &it["toRef"]);
    let is_own = !from["repository"]["id"].is_null() && from["repository"]["id"] == to["repository"]["id"];
    Ok(Pull {
        number: it["id"].as_i64().ok_or_else(unexpected_response)?,
        title: text(&it["title"]),
        url: text(&it["links"]["self"][0]["href"]),
        author: account(&it["author"]["user"], "id", "name"),
        is_open: it["state"] == "OPEN",
        is_merged: it["state"] == "MERGED",
        head: text(&from["latestCommit"]),
        head_branch: text(&from["displayId"]),
        base_branch: text(&to["displayId"]),
        fork: (!is_own).then(|| name_of(&from["repository"]).unwrap_or_default()),
        comments_version: String::new(),
    })
}

#[async_trait]
impl Api for BitbucketServer {
    async fn whoami(&self) -> Result<String> {
        let reply = self.http.reply("rest/api/1.0/repos?limit=1").await?;
        reply.json["values"].as_array().ok_or_else(unexpected_response)?;
        let user = reply.headers.get("x-ausername").and_then(|name| name.to_str().ok());
        user.map(str::to_owned)
            .ok_or_else(|| crate::hosts::Error::Credentials("it answered as it does to anyone.".into()))
    }

    async fn repositories(&self) -> Result<Vec<String>> {
        self.http.list("rest/api/1.0/repos?limit=100", "/values").await?.iter().map(name_of).collect()
    }

    async fn find(&self, name: &str) -> Result<String> {
        name_of(&self.http.get(&repository_path(name, "")).await?)
    }

    async fn git_authorization(&self, _: &str) -> Result<String> {
        Ok(if self.username.is_empty() {
            self.http.authorization.clone()
        } else {
            basic(&self.username, &self.http.token)
        })
    }

    async fn add_hook(&self, name: &str, url: &str, secret: &str) -> Result<()> {
        let pulls = ["opened", "from_ref_updated", "modified", "merged", "declined", "deleted", "comment:added"];
        let events = Vec::from_iter(pulls.map(|it| format!("pr:{it}")).into_iter().chain(["repo:refs_changed".into()]));
        let hook = json!({"name": "Furrow", "url": url, "active": true, "events": events, "configuration": {"secret": secret}});
        self.http.post(&repository_path(name, "/webhooks"), hook).await.map(drop)
    }

    async fn remove_hooks(&self, name: &str, path: &str) -> Result<()> {
        let all = self.http.list(&repository_path(name, "/webhooks"), "/values").await?;
        self.http.delete_hooks(&repository_path(name, "/webhooks"), all, ["id", "/url"], path).await
    }

    async fn set_status(&self, name: &str, status: &Status) -> Result<()> {
        let state = status.state_name(["INPROGRESS", "SUCCESSFUL", "FAILED", "FAILED"]);
        // The name is also sent as `parent`, because the merge check for required builds matches on that.
        let body = json!({"key": status.name, "parent": status.name, "state": state, "name": status.name, "description": status.description, "url": status.url});
        self.http.post(&repository_path(name, format!("/commits/{}/builds", status.commit)), body).await.map(drop)
    }

    async fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.http
            .list(&repository_path(name, "/pull-requests?state=OPEN&limit=100"), "/values")
            .await?
            .iter()
            .map(pull)
            .collect()
    }

    async fn pull(&self, name: &str, number: i64) -> Result<Pull> {
        pull(&self.http.get(&repository_path(name, format!("/pull-requests/{number}"))).await?)
    }

    fn pull_ref(&self, number: i64) -> Option<String> {
        Some(format!("refs/pull-requests/{number}/from"))
    }

    async fn comments(&self, name: &str, number: i64) -> Result<Vec<Comment>> {
        let all = self
            .http
            .list(&repository_path(name, format!("/pull-requests/{number}/activities?limit=100")), "/values")
            .await?;
        let comment = |it: &Value| Comment {
            id: text(&it["id"]),
            author: account(&it["author"], "id", "name"),
            text: text(&it["text"]),
            created_at: time(&it["createdDate"]),
            is_edited: it["version"] != 0,
        };
        let mut pending: Vec<_> =
            all.iter().filter(|it| it["commentAction"] == "ADDED").map(|it| &it["comment"]).collect();
        let mut comments = Vec::new();
        while let Some(it) = pending.pop() {
            comments.push(comment(it));
            pending.extend(it["comments"].as_array().into_iter().flatten());
        }
        Ok(comments)
    }

    async fn add_comment(&self, name: &str, number: i64, text: &str) -> Result<String> {
        required(
            &self
                .http
                .post(&repository_path(name, format!("/pull-requests/{number}/comments")), json!({"text": text}))
                .await?["id"],
        )
    }

    async fn edit_comment(&self, name: &str, number: i64, id: &str, text: &str) -> Result<()> {
        let path = repository_path(name, format!("/pull-requests/{number}/comments/{}", encode_segment(id)));
        let now = self.http.get(&path).await?;
        self.http.send(Method::PUT, &path, json!({"text": text, "version": now["version"]})).await.map(drop)
    }

    fn comment_limit(&self) -> usize {
        32_000
    }
}
