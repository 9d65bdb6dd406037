//! When a workspace's next drift check and its auto-destroy are due.

use furrow_model::automation::cron::parse_idle_time;
use furrow_model::workspace::Settings;
use furrow_platform::wakeups::{CLOCK_TOPIC, wake};
use furrow_platform::{Error, Result, Time, Tx};

use super::Workspace;

const IDLE_TIME: &str = "auto-destroy-activity-duration";

#[derive(Clone, Debug)]
pub struct AutoDestroy {
    /// When the resources will be destroyed. With an idle time, every activity in the workspace postpones it.
    pub at: Option<Time>,
    /// The inactivity after which the resources are destroyed, as the user wrote it, such as `14d`.
    pub idle_time: Option<String>,
    pub idle_hours: Option<i32>,
}

impl AutoDestroy {
    /// Compares whole seconds, because clients send back the time that they have read without its fraction.
    pub(super) fn is_at(&self, time: Option<Time>) -> bool {
        time.map(|time| time.timestamp()) == self.at.map(|at| at.timestamp())
    }

    /// Returns a copy with a new time or a new idle time. `None` leaves a value as it is, and `Some(None)` clears it.
    pub(super) fn changed(&self, at: Option<Option<Time>>, idle_time: Option<Option<String>>) -> Result<Self> {
        let now = chrono::Utc::now();
        let typed = idle_time.unwrap_or(self.idle_time.clone()).filter(|typed| !typed.trim().is_empty());
        let idle = typed.map(|typed| parse_idle_time(&typed)).transpose();
        let (idle_time, idle_hours) = idle.map_err(|why| Error::invalid(IDLE_TIME, why))?.unzip();
        let at = match (at.filter(|&at| !self.is_at(at)), idle_hours) {
            (Some(Some(_)), Some(_)) => {
                let why = "Destroy either at a time or after inactivity. Clear one of the two.";
                return Err(Error::invalid("auto-destroy-at", why));
            }
            (Some(Some(at)), None) if at <= now => {
                return Err(Error::invalid("auto-destroy-at", "That time has passed."));
            }
            (Some(at), None) => at,
            (_, hours) if hours != self.idle_hours => hours.map(|hours| now + chrono::TimeDelta::hours(hours.into())),
            _ => self.at,
        };
        Ok(Self { at, idle_time, idle_hours })
    }
}

/// Stores both schedules, if the workspace's new `settings` allow them. `is_local` is its own choice, since a default
/// can change without anyone looking at the workspace.
pub(super) async fn save(
    tx: &mut Tx,
    workspace: &Workspace,
    settings: &Settings,
    is_local: bool,
    AutoDestroy { at, idle_time, idle_hours }: AutoDestroy,
) -> Result<()> {
    if (at.is_some() || idle_hours.is_some()) && (!settings.allow_destroy_plan || is_local) {
        let why = "Auto-destroy needs a workspace that allows destroy runs, and whose execution mode is not local.";
        return Err(Error::invalid(if idle_hours.is_some() { IDLE_TIME } else { "auto-destroy-at" }, why));
    }
    if settings.assessments_enabled && is_local {
        let why = "Drift checks need a workspace whose execution mode is not local.";
        return Err(Error::invalid("assessments-enabled", why));
    }
    sqlx::query!(
        "UPDATE workspaces SET assessments_enabled = $2,
             auto_destroy_at = $3, idle_time = $4, idle_hours = $5
         WHERE id = $1",
        workspace.id.uuid(),
        settings.assessments_enabled,
        at,
        idle_time,
        idle_hours,
    )
    .execute(&mut *tx)
    .await?;
    if at.is_some() { wake(tx, CLOCK_TOPIC).await } else { Ok(()) }
}
