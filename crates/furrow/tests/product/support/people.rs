//! Users other than `admin`, and their teams.

use std::ops::Deref;

use super::{Client, Installation, ORG, Reply, Run, Value, Workspace, json};

pub const PASSWORD: &str = "a password of some length";

/// A user who has an API token and is signed in to the pages.
pub struct Person {
    pub name: String,
    pub id: String,
    pub client: Client,
}

impl Deref for Person {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub fn link(id: &str) -> Value {
    json!({"data": {"id": id}})
}

pub fn links(ids: &[&str]) -> Value {
    json!({"data": ids.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()})
}

impl Reply {
    /// Returns the secret that a page shows only once.
    #[track_caller]
    pub fn secret(&self) -> String {
        let (_, rest) = self.text.split_once("id=\"secret\">").unwrap_or_else(|| panic!("{}", self.text));
        rest.split('<').next().unwrap().to_owned()
    }
}

impl Client {
    /// Returns this client with the session that `reply` started.
    #[track_caller]
    pub fn signed_in(&self, reply: &Reply) -> Self {
        assert_eq!(reply.status, 303, "{}", reply.text);
        self.with_header("cookie", reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap())
    }

    pub async fn sign_in(&self, username: &str, password: &str) -> Reply {
        self.submit("/login", &[("username", username), ("password", password)]).await
    }

    pub async fn invite(&self, email: &str, teams: &[&str]) -> Reply {
        let data = json!({"attributes": {"email": email}, "relationships": {"teams": links(teams)}});
        self.call("POST", &format!("/organizations/{ORG}/organization-memberships"), json!({"data": data})).await
    }

    /// Gives a team access to a `workspace` or a `project`.
    pub async fn grant(&self, team: &str, kind: &str, id: &str, attributes: Value) -> Reply {
        let data = json!({"attributes": attributes, "relationships": {"team": link(team), kind: link(id)}});
        self.call("POST", &format!("/team-{kind}s"), json!({"data": data})).await
    }

    pub fn in_workspace(&self, workspace: &Workspace) -> Workspace {
        Workspace { client: self.clone(), id: workspace.id.clone() }
    }

    pub async fn decide(&self, run: &Run, action: &str) -> Reply {
        Run { client: self.clone(), id: run.id.clone() }.act(action).await
    }

    /// Returns the organization's audit entries, oldest first.
    pub async fn audit(&self, filter: &str) -> Vec<Value> {
        let entries = self.list(&format!("/organizations/{ORG}/audit-entries?page[size]=100&{filter}")).await;
        entries.into_iter().rev().map(|mut entry| entry["attributes"].take()).collect()
    }
}

impl Installation {
    /// Creates a user who belongs to no organization.
    pub async fn person(&self, name: &str) -> Person {
        let user = self.send("POST", "/admin/users", json!({"username": name})).await;
        let mut client = self.signed_in(&self.submit(&user.attribute("reset-url"), &[("password", PASSWORD)]).await);
        client.token = client.submit("/account/tokens", &[("description", "test")]).await.secret();
        Person { name: name.to_owned(), id: user.id(), client }
    }

    pub async fn join(&self, organization: &str, person: &Person, teams: &[&str]) -> String {
        let data = json!({"attributes": {"username": person.name}, "relationships": {"teams": links(teams)}});
        self.call("POST", &format!("/organizations/{organization}/organization-memberships"), json!({"data": data}))
            .await
            .id()
    }

    pub async fn team(&self, name: &str, privileges: &[&str]) -> String {
        let access: serde_json::Map<_, _> = privileges.iter().map(|name| (name.to_string(), true.into())).collect();
        let attributes = json!({"name": name, "visibility": "organization", "organization-access": access});
        self.create(&format!("/organizations/{ORG}/teams"), attributes).await
    }

    /// Invites someone to a team, and returns the invitation's link.
    pub async fn invitation_link(&self, email: &str, team: &str) -> String {
        self.invite(email, &[team]).await.attribute("invitation-url")
    }

    /// Returns the names of a member's teams.
    pub async fn teams_of(&self, name: &str) -> Vec<String> {
        let found = self
            .call("GET", &format!("/organizations/{ORG}/organization-memberships?q={name}&include=teams"), Value::Null)
            .await
            .json();
        found["included"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|team| team["attributes"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub async fn owners(&self, organization: &str) -> String {
        self.list(&format!("/organizations/{organization}/teams")).await[0]["id"].as_str().unwrap().to_owned()
    }

    /// Creates a user, and a team of the same name in which they are the only member.
    pub async fn member(&self, name: &str, privileges: &[&str]) -> (Person, String) {
        let (person, team) = (self.person(name).await, self.team(name, privileges).await);
        self.join(ORG, &person, &[&team]).await;
        (person, team)
    }

    /// Requires approvals in the workspace. Returns an author who may apply, two reviewers who may only read, and the
    /// id of the reviewers' team.
    pub async fn require_reviewers(&self, workspace: &Workspace, required: u32) -> (Person, [Person; 2], String) {
        let (author, _) = self.member_of("author", workspace, json!({"access": "write"})).await;
        let (first, team) = self.member_of("first", workspace, json!({"access": "read"})).await;
        let second = self.person("second").await;
        for person in [&author, &second] {
            self.join(ORG, person, &[&team]).await;
        }
        workspace.update(json!({"required-approvals": required, "approval-team-id": team})).await;
        (author, [first, second], team)
    }

    /// Creates a user and their team, and gives the team `access` to a workspace.
    pub async fn member_of(&self, name: &str, workspace: &Workspace, access: Value) -> (Person, String) {
        let (person, team) = self.member(name, &[]).await;
        self.grant(&team, "workspace", &workspace.id, access).await.json();
        (person, team)
    }
}
