//! The content of a notification, in the format of each destination.
//!
//! Invariant: text that users wrote goes only into fields that the destination shows literally.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ids::{NotificationId, RunId, WorkspaceId};
use crate::run::lifecycle::RunStatus;

crate::text_enum! {
    pub enum Destination {
        Generic = "generic",
        Slack = "slack",
        Teams = "microsoft-teams",
        Email = "email",
    }
}

crate::text_enum! {
    pub enum Trigger {
        Created = "run:created",
        Planning = "run:planning",
        NeedsAttention = "run:needs_attention",
        Applying = "run:applying",
        Completed = "run:completed",
        Errored = "run:errored",
        Drifted = "assessment:drifted",
        AssessmentFailed = "assessment:failed",
        CheckFailure = "assessment:check_failure",
        DestroyReminder = "workspace:auto_destroy_reminder",
        DestroyResults = "workspace:auto_destroy_run_results",
        Finding = "workspace:finding",
        /// HCP Terraform's trigger for teams. Furrow has no change requests, so it never fires.
        ChangeRequest = "change_request:created",
        Verification = "verification",
    }
}

impl Trigger {
    /// The triggers that a user can choose. That is all but the last two.
    pub fn choices() -> &'static [Self] {
        &Self::ALL[..Self::ALL.len() - 2]
    }

    /// The trigger that fires when a run enters `status`, and HCP Terraform's title for it.
    pub fn of_status(status: RunStatus) -> Option<(Self, &'static str)> {
        use RunStatus::*;
        Some(match status {
            Pending => (Self::Created, "Run Created"),
            Planning => (Self::Planning, "Run Planning"),
            Planned | PlannedAndSaved => (Self::NeedsAttention, "Run Needs Attention"),
            PolicyOverride => (Self::NeedsAttention, "Run Policy Override"),
            PostPlanAwaitingDecision => (Self::NeedsAttention, "Run Task Override"),
            Applying => (Self::Applying, "Run Applying"),
            Applied => (Self::Completed, "Run Applied"),
            PlannedAndFinished => (Self::Completed, "Run Planned and Finished"),
            Discarded => (Self::Completed, "Run Discarded"),
            Errored | PolicySoftFailed => (Self::Errored, "Run Errored"),
            Canceled => (Self::Errored, "Run Canceled"),
            PrePlanRunning | PlanQueued | PostPlanRunning | PolicyChecking | Confirmed | PreApplyRunning
            | ApplyQueued => return None,
        })
    }
}

/// The run that a notice is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NoticeRun {
    pub id: RunId,
    pub message: String,
    pub status: RunStatus,
    pub created_at: DateTime<Utc>,
    pub created_by: Option<String>,
    pub updated_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub trigger: Trigger,
    pub title: String,
    /// A few lines of text for people. They contain no value from a plan or a state.
    pub lines: Vec<String>,
    pub at: DateTime<Utc>,
    pub organization: String,
    /// The name is empty and the id is `None` in the test of a notification that is not a workspace's.
    pub workspace: String,
    pub workspace_id: Option<WorkspaceId>,
    /// The page that the notification links to.
    pub url: String,
    pub run: Option<NoticeRun>,
    /// The `details` object of a version 2 payload.
    pub details: Value,
}

pub fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

impl Notice {
    pub fn subject(&self) -> String {
        let slash = if self.workspace.is_empty() { "" } else { "/" };
        format!("[{}{slash}{}] {}", self.organization, self.workspace, self.title).replace(char::is_control, " ")
    }

    fn body(&self) -> Vec<String> {
        let about = self.run.iter().map(|run| run.message.clone());
        let by = self.run.iter().flat_map(|run| &run.created_by).map(|name| format!("Started by {name}."));
        let all = about.chain(by).chain(self.lines.clone()).filter(|line| !line.trim().is_empty());
        all.map(|line| line.chars().take(1000).collect()).take(20).collect()
    }

    pub fn text(&self) -> String {
        [vec![self.subject()], self.body(), vec![self.url.clone()]].concat().join("\n\n")
    }

    /// The payload of a generic webhook. `own_url` is the API address of the notification configuration.
    pub fn generic(&self, id: NotificationId, own_url: &str) -> Value {
        let (workspace_id, run) = (self.workspace_id, self.run.as_ref());
        let Some((scope, _)) = self.trigger.as_str().split_once(':').filter(|(scope, _)| *scope != "run") else {
            return json!({
                "payload_version": 1, "notification_configuration_id": id,
                "run_url": run.map(|_| &self.url), "run_id": run.map(|it| it.id), "run_message": run.map(|it| &it.message),
                "run_created_at": run.map(|it| timestamp(it.created_at)), "run_created_by": run.map(|it| &it.created_by),
                "workspace_id": workspace_id, "workspace_name": self.workspace, "organization_name": self.organization,
                "notifications": [{
                    "message": self.title, "trigger": self.trigger, "run_status": run.map(|it| it.status),
                    "run_updated_at": run.map(|_| timestamp(self.at)), "run_updated_by": run.map(|it| &it.updated_by),
                }],
            });
        };
        let mut details = self.details.clone();
        details["workspace_id"] = json!(workspace_id);
        details["workspace_name"] = json!(self.workspace);
        details["organization_name"] = json!(self.organization);
        json!({
            "payload_version": "2", "notification_configuration_id": id, "notification_configuration_url": own_url,
            "trigger_scope": scope, "trigger": self.trigger, "message": self.title, "details": details,
        })
    }

    pub fn slack(&self) -> Value {
        let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let link = json!({"type": "mrkdwn", "verbatim": true, "text": format!("<{}|{}>", escaped(&self.url), escaped(&self.subject()))});
        let lines = self.body().into_iter().map(|line| json!({"type": "plain_text", "emoji": false, "text": line}));
        let blocks = [link].into_iter().chain(lines).map(|text| json!({"type": "section", "text": text}));
        json!({"text": escaped(&self.subject()), "blocks": Vec::from_iter(blocks)})
    }

    /// The payload for Microsoft Teams, which is an adaptive card. It uses `TextRun`, because a `TextBlock` would be
    /// read as Markdown.
    pub fn teams(&self) -> Value {
        let block = |text: String, weight| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, "weight": weight}]});
        let body =
            [block(self.subject(), "Bolder")].into_iter().chain(self.body().into_iter().map(|it| block(it, "Default")));
        let card = json!({
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.2",
            "body": Vec::from_iter(body), "actions": [{"type": "Action.OpenUrl", "title": "Open in Furrow", "url": self.url}],
        });
        json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
    }
}
