use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use crate::hosts::http::{Http, account, encode_segment, required, text, time, unexpected_response};
use crate::hosts::{Api, Comment, Error, Pull, Result, Status, basic};

pub(super) struct Gitlab(pub Http);

fn repository_path(name: &str, rest: impl std::fmt::Display) -> String {
    format!("projects/{}{rest}", encode_segment(name))
}

fn pull(it: &Value) -> Result<Pull> {
    let is_own = !it["source_project_id"].is_null() && it["source_project_id"] == it["target_project_id"];
    Ok(Pull {
        number: it["iid"].as_i64().ok_or_else(unexpected_response)?,
        title: text(&it["title"]),
        url: text(&it["web_url"]),
        author: account(&it["author"], "id", "username"),
        is_open: it["state"] == "opened",
        is_merged: it["state"] == "merged",
        head: text(&it["sha"]),
        head_branch: text(&it["source_branch"]),
        base_branch: text(&it["target_branch"]),
        fork: (!is_own).then(String::new),
        comments_version: format!("{} {}", text(&it["updated_at"]), text(&it["user_notes_count"])),
    })
}

#[async_trait]
impl Api for Gitlab {
    async fn whoami(&self) -> Result<String> {
        required(&self.0.get("user").await?["username"])
    }

    async fn repositories(&self) -> Result<Vec<String>> {
        let all = self.0.list("projects?membership=true&simple=true&per_page=100", "").await?;
        all.iter().map(|it| required(&it["path_with_namespace"])).collect()
    }

    async fn find(&self, name: &str) -> Result<String> {
        required(&self.0.get(&repository_path(name, "")).await?["path_with_namespace"])
    }

    async fn git_authorization(&self, _: &str) -> Result<String> {
        Ok(basic("oauth2", &self.0.token))
    }

    async fn add_hook(&self, name: &str, url: &str, secret: &str) -> Result<()> {
        let hook = json!({
            "url": url, "token": secret,
            "push_events": true, "tag_push_events": true, "merge_requests_events": true, "note_events": true,
        });
        self.0.post(&repository_path(name, "/hooks"), hook).await.map(drop)
    }

    async fn remove_hooks(&self, name: &str, path: &str) -> Result<()> {
        let all = self.0.list(&repository_path(name, "/hooks?per_page=100"), "").await?;
        self.0.delete_hooks(&repository_path(name, "/hooks"), all, ["id", "/url"], path).await
    }

    async fn set_status(&self, name: &str, status: &Status) -> Result<()> {
        let state = status.state_name(["pending", "success", "failed", "canceled"]);
        let mut body =
            json!({"state": state, "name": status.name, "description": status.description, "target_url": status.url});
        let path = repository_path(name, format!("/statuses/{}", status.commit));
        let mut posted = self.0.post(&path, body.clone()).await;
        // A fork's commit is on no branch here, so GitLab cannot find a ref for it by itself.
        if let (Err(Error::NotFound), Some(number)) = (&posted, status.pull) {
            body["ref"] = self.pull_ref(number).into();
            posted = self.0.post(&path, body).await;
        }
        match posted {
            // GitLab refuses a status that the commit already has.
            Err(Error::Refused(message)) if message.contains("Cannot transition status") => Ok(()),
            posted => posted.map(drop),
        }
    }

    async fn open_pulls(&self, name: &str) -> Result<Vec<Pull>> {
        self.0
            .list(&repository_path(name, "/merge_requests?state=opened&per_page=100"), "")
            .await?
            .iter()
            .map(pull)
            .collect()
    }

    async fn pull(&self, name: &str, number: i64) -> Result<Pull> {
        pull(&self.0.get(&repository_path(name, format!("/merge_requests/{number}"))).await?)
    }

    fn pull_ref(&self, number: i64) -> Option<String> {
        Some(format!("refs/merge-requests/{number}/head"))
    }

    async fn comments(&self, name: &str, number: i64) -> Result<Vec<Comment>> {
        let notes =
            self.0.list(&repository_path(name, format!("/merge_requests/{number}/notes?per_page=100")), "").await?;
        let comment = |it: &Value| Comment {
            id: text(&it["id"]),
            author: account(&it["author"], "id", "username"),
            text: text(&it["body"]),
            created_at: time(&it["created_at"]),
            // GitLab saves a new note more than once, so a difference of a second is not an edit.
            is_edited: (time(&it["updated_at"]) - time(&it["created_at"])).num_seconds() > 1,
        };
        Ok(notes.iter().filter(|it| it["system"] != true).map(comment).collect())
    }

    async fn add_comment(&self, name: &str, number: i64, text: &str) -> Result<String> {
        required(
            &self
                .0
                .post(&repository_path(name, format!("/merge_requests/{number}/notes")), json!({"body": text}))
                .await?["id"],
        )
    }

    async fn edit_comment(&self, name: &str, number: i64, id: &str, text: &str) -> Result<()> {
        let path = repository_path(name, format!("/merge_requests/{number}/notes/{}", encode_segment(id)));
        self.0.send(Method::PUT, &path, json!({"body": text})).await.map(drop)
    }
}
