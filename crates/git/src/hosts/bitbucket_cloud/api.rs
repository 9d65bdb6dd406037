use async_trait::async_trait;
use aws_lc_rs::digest;
use reqwest::Method;
use serde_json::{Value, json};

use crate::hosts::http::{Http, account, encode_path, encode_segment, required, text, time, unexpected_response};
use crate::hosts::{Api, Comment, Credentials, Error, Pull, Result, Status, basic};

pub(super) struct BitbucketCloud {
    http: Http,
    /// Whether the token is a person's, which is sent with their email address. The token of a repository, project or
    /// workspace is sent alone.
    is_personal: bool,
}

impl BitbucketCloud {
    pub fn new(mut http: Http, Credentials { username, token, .. }: &Credentials) -> Self {
        if !username.is_empty() {
            http.authorization = basic(username, token);
        }
        Self { http, is_personal: !username.is_empty() }
    }
}

fn repository_path(name: &str, rest: impl std::fmt::Display) -> String {
    format!("repositories/{}{rest}", encode_path(name))
}

fn pull(it: &Value) -> Result<Pull> {
    let (source, target) = (&it["source"], &it["destination"]);
    let is_own =
        !source["repository"]["uuid"].is_null() && source["repository"]["uuid"] == target["repository"]["uuid"];
    Ok(Pull {
        number: it["id"].as_i64().ok_or_else(unexpected_response)?,
        title: text(&it["title"]),
        url: text(&it["links"]["html"]["href"]),
        author: account(&it["author"], "uuid", "nickname"),
        is_open: it["state"] == "OPEN",
        is_merged: it["state"] == "MERGED",
        head: text(&source["commit"]["hash"]),
        head_branch: text(&source["branch"]["name"]),
        base_branch: text(&target["branch"]["name"]),
        fork: (!is_own).then(|| text(&source["repository"]["full_name"])),
        comments_version: format!("{} {}", text(&it["updated_on"]), text(&it["comment_count"])),
    })
}

#[async_trait]
impl Api for BitbucketCloud {
    async fn whoami(&self) -> Result<String> {
        match self.http.get("user").await {
            // A token that belongs to no person gets 403 here. It is valid, because an invalid one gets 401.
            Err(Error::Refused(message)) if !self.is_personal && message.starts_with("403") => {
                Ok("an access token".into())
            }
            user => required(&user?["nickname"]),
        }
    }

    async fn repositories(&self) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for access in self.http.list("user/workspaces?pagelen=100", "/values").await? {
            all.extend(
                self.http
                    .list(&repository_path(&required(&access["workspace"]["slug"])?, "?pagelen=100"), "/values")
                    .await?,
            );
        }
        all.iter().map(|it| required(&it["full_name"])).collect()
    }

    async fn find(&self, name: &str) -> Result<String> {
        required(&self.http.get(&repository_path(name, "")).await?["full_name"])
    }

    async fn git_authorization(&self, _: &str) -> Result<String> {
        Ok(basic(if self.is_personal { "x-bitbucket-api-token-auth" } else { "x-token-auth" }, &self.http.token))
    }

    async fn add_hook(&self, name: &str, url: &str, secret: &str) -> Result<()> {
        let pulls =
            ["created", "updated", "fulfilled", "rejected", "comment_created"].map(|it| format!("pullrequest:{it}"));
        let events = Vec::from_iter(pulls.into_iter().chain(["repo:push".into()]));
        let hook = json!({"description": "Furrow", "url": url, "active": true, "secret": secret, "events": events});
        self.http.post(&repository_path(name, "/hooks"), hook).await.map(drop)
    }

    async fn remove_hooks(&self, name: &str, path: &str) -> Result<()> {
        let all = self.http.list(&repository_path(name, "/hooks"), "/values").await?;
        self.http.delete_hooks(&repository_path(name, "/hooks"), all, ["uuid", "/url"], path).await
    }

    async fn set_status(&self, name: &str, status: &Status) -> Result<()> {
        // The key is a digest of the name, because a key has at most 40 characters.
        let key = hex::encode(&digest::digest(&digest::SHA256, status.name.as_bytes()).as_ref()[..20]);
        let state = status.state_name(["INPROGRESS", "SUCCESSFUL", "FAILED", "STOPPED"]);
        let body = json!({"key": key, "state": state, "name": status.name, "description": status.description, "url": status.url});
        self.http
            .post(&repository_path(name, format!("/commit/{}/statuses/build", status.commit)), body)
            .await
            .map(drop)
    }

    async fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.http
            .list(&repository_path(name, "/pullrequests?state=OPEN&pagelen=50"), "/values")
            .await?
            .iter()
            .map(pull)
            .collect()
    }

    async fn pull(&self, name: &str, number: i64) -> Result<Pull> {
        pull(&self.http.get(&repository_path(name, format!("/pullrequests/{number}"))).await?)
    }

    fn pull_ref(&self, _: i64) -> Option<String> {
        None
    }

    async fn comments(&self, name: &str, number: i64) -> Result<Vec<Comment>> {
        let all = self
            .http
            .list(&repository_path(name, format!("/pullrequests/{number}/comments?pagelen=100")), "/values")
            .await?;
        let comment = |it: &Value| Comment {
            id: text(&it["id"]),
            author: account(&it["user"], "uuid", "nickname"),
            text: text(&it["content"]["raw"]),
            created_at: time(&it["created_on"]),
            // The two times differ slightly even for a new comment.
            is_edited: (time(&it["updated_on"]) - time(&it["created_on"])).num_seconds() > 1,
        };
        Ok(all.iter().filter(|it| it["deleted"] != true && it["pending"] != true).map(comment).collect())
    }

    async fn add_comment(&self, name: &str, number: i64, text: &str) -> Result<String> {
        let path = repository_path(name, format!("/pullrequests/{number}/comments"));
        required(&self.http.post(&path, json!({"content": {"raw": text}})).await?["id"])
    }

    async fn edit_comment(&self, name: &str, number: i64, id: &str, text: &str) -> Result<()> {
        let path = repository_path(name, format!("/pullrequests/{number}/comments/{}", encode_segment(id)));
        self.http.send(Method::PUT, &path, json!({"content": {"raw": text}})).await.map(drop)
    }

    fn comment_limit(&self) -> usize {
        32_000
    }
}
