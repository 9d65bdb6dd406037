//! Stand-ins for the git hosts that cannot run here, written from their API references. Their git is real.
//!
//! Each has the owner `acme`, takes only [`HOST_TOKEN`], and gives two items a page.

mod azure;
mod bitbucket_cloud;
mod bitbucket_server;
mod front;
mod github;
mod gitlab;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::hmac;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use chrono::{DateTime, Utc};

use super::{Client, Reply, Repo, Value, json, until};

pub const HOST_TOKEN: &str = "hush+host/token=";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Github,
    GithubApp,
    Gitlab,
    BitbucketCloud,
    BitbucketServer,
    Azure,
}

struct Pull {
    number: usize,
    branch: String,
    head: String,
    /// From the repository `fork`.
    is_fork: bool,
    is_open: bool,
    /// Only GitHub's stand-in tells it.
    is_merged: bool,
}

pub struct Comment {
    id: usize,
    pull: usize,
    author: String,
    pub text: String,
    time: DateTime<Utc>,
    edits: usize,
}

pub struct Hook {
    id: usize,
    pub url: String,
    pub secret: String,
    events: Vec<String>,
}

#[derive(Default)]
pub struct World {
    root: PathBuf,
    url: String,
    pulls: Vec<Pull>,
    pub comments: Vec<Comment>,
    pub hooks: Vec<Hook>,
    /// The commit, the name and the state of each, oldest first.
    pub statuses: Vec<[String; 3]>,
    /// Each request's path, with its time.
    pub calls: Vec<(String, DateTime<Utc>)>,
    /// The status of every answer, for as long as it is set.
    pub outage: Option<u16>,
    /// Seconds that the next call of the API is told to wait.
    pub throttle: Option<u32>,
    /// How many writes are still to take effect and be answered with an error.
    pub lost_answers: u32,
    /// Repositories that the token may not read.
    pub hidden: Vec<&'static str>,
    app_key: Vec<u8>,
    count: usize,
}

struct Call {
    method: String,
    /// Decoded.
    steps: Vec<String>,
    query: HashMap<String, String>,
    authorization: String,
    body: Value,
}

/// What has happened, on `infra`.
#[derive(Clone, Copy)]
enum Event {
    Push,
    Pull(usize),
    Comment(usize),
}

/// The event's name among those of a hook, the headers and the body.
type Delivery = (&'static str, Vec<(&'static str, String)>, Value);

fn answer(json: Value) -> Response {
    Json(json).into_response()
}

fn refuse(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"message": message}))).into_response()
}

fn basic(user: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{HOST_TOKEN}")))
}

fn bearer() -> String {
    format!("Bearer {HOST_TOKEN}")
}

fn signature(secret: &str, body: &Value) -> String {
    format!(
        "sha256={}",
        hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.to_string().as_bytes()))
    )
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

impl Call {
    fn route(&self) -> (&str, Vec<&str>) {
        (&self.method, self.steps.iter().map(String::as_str).collect())
    }

    /// The page that `parameter` asks for, counted from 1, and the number of the next.
    fn page(&self, parameter: &str, all: impl IntoIterator<Item = Value>) -> (Vec<Value>, Option<usize>) {
        let (number, all) = (self.query.get(parameter).map_or(1, |it| it.parse().unwrap()), Vec::from_iter(all));
        (all.iter().skip(number * 2 - 2).take(2).cloned().collect(), (all.len() > number * 2).then_some(number + 1))
    }
}

impl World {
    fn next_id(&mut self) -> usize {
        self.count += 1;
        self.count
    }

    fn names(&self) -> Vec<String> {
        let all = self.root.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        all.filter(|name| !self.hidden.contains(&name.as_str())).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.names().iter().any(|it| it == name)
    }

    fn pull(&self, number: &str) -> &Pull {
        &self.pulls[number.parse::<usize>().unwrap() - 1]
    }

    fn open_pulls(&self) -> impl Iterator<Item = &Pull> {
        self.pulls.iter().filter(|pull| pull.is_open)
    }

    fn comments_on(&self, number: impl ToString) -> impl Iterator<Item = &Comment> {
        self.comments.iter().filter(move |comment| comment.pull.to_string() == number.to_string())
    }

    fn add_comment(&mut self, number: &str, author: &str, text: String) -> usize {
        let id = self.next_id();
        self.comments.push(Comment {
            id,
            pull: number.parse().unwrap(),
            author: author.into(),
            text,
            time: Utc::now(),
            edits: 0,
        });
        id
    }

    fn edit_comment(&mut self, id: &str, new: &Value, limit: usize) -> Response {
        match self.comments.iter_mut().find(|comment| comment.id.to_string() == id) {
            None => refuse(404, "Not Found"),
            Some(_) if text(new).len() > limit => refuse(422, "Body is too long"),
            Some(comment) => {
                (comment.text, comment.edits) = (text(new), comment.edits + 1);
                answer(json!({"id": comment.id}))
            }
        }
    }

    fn add_hook(&mut self, url: &Value, secret: &str, events: Value) -> Response {
        let (id, events) = (self.next_id(), serde_json::from_value(events).unwrap());
        self.hooks.push(Hook { id, url: text(url), secret: secret.into(), events });
        answer(json!({"id": id}))
    }

    fn remove_hook(&mut self, id: &str) -> Response {
        self.hooks.retain(|hook| hook.id.to_string() != id);
        StatusCode::NO_CONTENT.into_response()
    }

    /// `states` are the host's words for pending, success, failure and any others.
    fn add_status(&mut self, commit: &str, name: String, state: &Value, states: &[&str]) -> Response {
        let Some(place) = states.iter().position(|it| state == it) else { return refuse(422, "No such state") };
        self.statuses.push([commit.into(), name, ["pending", "success", "failure", "other"][place.min(3)].into()]);
        answer(json!({}))
    }
}

pub struct StandIn {
    pub dialect: Dialect,
    pub url: String,
    /// What a connection to it is made of.
    pub settings: Value,
    world: Arc<Mutex<World>>,
}

impl StandIn {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn repo(&self, name: &str, files: &[(&str, &str)]) -> Repo {
        let (url, path) = (&self.url, self.world().root.join(name));
        let url = match self.dialect {
            Dialect::Azure => format!("{url}/acme/My%20Project/_git/{name}"),
            Dialect::BitbucketServer => format!("{url}/scm/acme/{name}.git"),
            _ => format!("{url}/acme/{name}.git"),
        };
        Repo::create(&path, url, files)
    }

    /// Opens a pull request for the commit, or moves the one of that branch to it. Returns its number.
    pub fn propose(&self, infra: &Repo, branch: &str, files: &[(&str, &str)]) -> (usize, String) {
        let (is_fork, fork) = (branch == "fork", Repo { path: infra.path.with_file_name("fork"), url: String::new() });
        if is_fork && !fork.path.exists() {
            infra.git(&["clone", "--quiet", ".", "../fork"]);
        }
        let source = if is_fork { &fork } else { infra };
        let (head, mut world) = (source.commit_on(branch, files), self.world());
        let number = world.pulls.iter().position(|pull| pull.branch == branch).unwrap_or(world.pulls.len()) + 1;
        let pull = Pull { number, branch: branch.into(), head: head.clone(), is_fork, is_open: true, is_merged: false };
        if number > world.pulls.len() {
            world.pulls.push(pull)
        } else {
            world.pulls[number - 1] = pull
        }
        let reference = match self.dialect {
            Dialect::Github | Dialect::GithubApp => format!("refs/pull/{number}/head"),
            Dialect::Gitlab => format!("refs/merge-requests/{number}/head"),
            Dialect::BitbucketServer => format!("refs/pull-requests/{number}/from"),
            // One has no such ref, and the other none for a pull request with conflicts.
            Dialect::BitbucketCloud | Dialect::Azure => return (number, head),
        };
        infra.git(&["fetch", "--quiet", source.path.to_str().unwrap(), &format!("+{branch}:{reference}")]);
        (number, head)
    }

    async fn deliver(&self, event: Event, id: &str, has_secret: bool) -> u16 {
        let request = self.world().hooks.iter().find_map(|hook| {
            let secret = if has_secret { &hook.secret } else { "wrong" };
            let (name, headers, body) = match self.dialect {
                Dialect::Github | Dialect::GithubApp => github::delivery(event, id, secret),
                Dialect::Gitlab => gitlab::delivery(event, id, secret),
                Dialect::BitbucketCloud => bitbucket_cloud::delivery(event, id, secret),
                Dialect::BitbucketServer => bitbucket_server::delivery(event, id, secret),
                Dialect::Azure => azure::delivery(event, id, secret),
            };
            let request = Client::new("", "").anonymous("POST", &hook.url).body(body.to_string());
            let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
            hook.events.iter().any(|it| it == name).then_some(request)
        });
        Reply::to(request.expect("no webhook takes the event")).await.status
    }

    /// Returns the status of Furrow's answer.
    pub async fn tell_of_push(&self, id: &str, has_secret: bool) -> u16 {
        self.deliver(Event::Push, id, has_secret).await
    }

    pub async fn tell_of_pull(&self, number: usize) {
        let id = self.world().next_id().to_string();
        assert_eq!(self.deliver(Event::Pull(number), &id, true).await, 202);
    }

    pub fn close(&self, number: usize) {
        self.world().pulls[number - 1].is_open = false;
    }

    /// Moves `main` to its head.
    pub fn merge(&self, infra: &Repo, number: usize) {
        let pull = &mut self.world().pulls[number - 1];
        infra.git(&["merge", "--quiet", "--ff-only", &pull.branch]);
        (pull.is_open, pull.is_merged) = (false, true);
    }

    /// With no webhook.
    pub fn write(&self, number: usize, author: &str, text: &str) -> usize {
        self.world().add_comment(&number.to_string(), author, text.into())
    }

    pub async fn comment(&self, number: usize, author: &str, text: &str) {
        let id = self.write(number, author, text).to_string();
        assert_eq!(self.deliver(Event::Comment(number), &id, true).await, 202);
    }

    /// Waits for Furrow's comment to have these words, checks that there is no other, and returns it.
    pub async fn says(&self, number: usize, words: &str) -> String {
        let ours = || {
            Vec::from_iter(
                self.world().comments_on(number).filter(|it| it.author == "furrow").map(|it| it.text.clone()),
            )
        };
        let found = until(words, async || ours().into_iter().find(|text| text.contains(words))).await;
        assert_eq!(ours().len(), 1, "{:?}", ours());
        found
    }

    pub async fn shows(&self, commit: &str, name: &str, state: &str) {
        let newest =
            || self.world().statuses.iter().rfind(|it| it[0] == commit && it[1] == name).map(|it| it[2].clone());
        until(&format!("{name} to be {state} on {:?}", self.dialect), async || newest().filter(|it| it == state)).await;
    }
}
