//! What the server does for a workspace unasked: drift checks, repairs, convergence checks and auto-destroy.

use furrow_model::ids::WorkspaceId;
use furrow_model::timetable::parse_idle_time;
use serde_json::{Value, json};

use super::Workspace;
use crate::wakeups::wake;
use crate::{Error, Result, Time, Tx, schedules};

const IDLE_TIME: &str = "auto-destroy-activity-duration";

#[derive(Clone, Debug)]
pub struct Upkeep {
    pub convergence_check: bool,
    /// When the next drift check is due. `None` if they are off.
    pub assess_at: Option<Time>,
    pub drift_repair: bool,
    /// With an idle time, it moves on with every activity.
    pub auto_destroy_at: Option<Time>,
    /// As it was typed.
    pub idle_time: Option<String>,
    pub(crate) idle_hours: Option<i32>,
}

impl Upkeep {
    pub(super) fn describe(&self) -> Value {
        json!({
            "convergence-check": self.convergence_check, "assessments-enabled": self.assess_at.is_some(),
            "drift-repair": self.drift_repair, "auto-destroy-at": self.auto_destroy_at, IDLE_TIME: self.idle_time,
        })
    }
}

#[derive(Default)]
pub struct UpkeepChanges {
    pub convergence_check: Option<bool>,
    pub assessments_enabled: Option<bool>,
    pub drift_repair: Option<bool>,
    pub auto_destroy_at: Option<Option<Time>>,
    pub idle_time: Option<Option<String>>,
}

/// `now` has its other settings as they will be.
pub(super) async fn save(tx: &mut Tx, now: &Workspace, changes: UpkeepChanges) -> Result<()> {
    let (was, time) = (&now.upkeep, chrono::Utc::now());
    // Clients send back what they have read, to the second.
    let seconds = |at: Option<Time>| at.map(|at| at.timestamp());
    let at = changes.auto_destroy_at.filter(|&at| seconds(at) != seconds(was.auto_destroy_at));
    let typed = changes.idle_time.clone().unwrap_or(was.idle_time.clone()).filter(|typed| !typed.trim().is_empty());
    let idle = typed.map(|typed| parse_idle_time(&typed)).transpose().map_err(|why| Error::invalid(IDLE_TIME, why))?;
    let (idle_time, idle_hours) = idle.unzip();
    let auto_destroy_at = match (at, idle_hours) {
        (Some(Some(_)), Some(_)) => {
            return Err(Error::invalid(
                "auto-destroy-at",
                "Destroy either at a time or after inactivity. Clear one of the two.",
            ));
        }
        (Some(Some(at)), None) if at <= time => return Err(Error::invalid("auto-destroy-at", "That time has passed.")),
        (Some(at), None) => at,
        (_, hours) if hours != was.idle_hours => hours.map(|hours| time + chrono::TimeDelta::hours(hours.into())),
        _ => was.auto_destroy_at,
    };
    if (auto_destroy_at.is_some() || idle_hours.is_some()) && (!now.allow_destroy_plan || now.is_local) {
        let why = "Auto-destroy needs a workspace that allows destroy runs, and whose execution mode is not local.";
        return Err(Error::invalid(if idle_hours.is_some() { IDLE_TIME } else { "auto-destroy-at" }, why));
    }
    let is_assessed = changes.assessments_enabled.unwrap_or(was.assess_at.is_some());
    if is_assessed && now.is_local {
        return Err(Error::invalid(
            "assessments-enabled",
            "Drift checks need a workspace whose execution mode is not local.",
        ));
    }
    sqlx::query!(
        "UPDATE workspaces SET convergence_check = $2, assess_at = CASE WHEN $3 THEN coalesce(assess_at, now()) END, drift_repair = $4,
             auto_destroy_at = $5, idle_time = $6, idle_hours = $7 WHERE id = $1",
        now.id.uuid(),
        changes.convergence_check.unwrap_or(was.convergence_check),
        is_assessed,
        changes.drift_repair.unwrap_or(was.drift_repair),
        auto_destroy_at,
        idle_time,
        idle_hours,
    )
    .execute(&mut *tx)
    .await?;
    if is_assessed || auto_destroy_at.is_some() { wake(tx, schedules::TOPIC).await } else { Ok(()) }
}

/// Puts off a destroy after inactivity. What the server starts by the clock is no activity.
pub(crate) async fn note_activity(tx: &mut Tx, id: WorkspaceId) -> Result<()> {
    sqlx::query!(
        "UPDATE workspaces SET auto_destroy_at = now() + make_interval(hours => idle_hours) WHERE id = $1 AND idle_hours IS NOT NULL",
        id.uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}
