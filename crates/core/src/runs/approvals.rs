//! The approvals that a workspace asks of its runs.
//!
//! Invariant: an approval comes from a person other than the run's author. The rule and the approvers' teams are read
//! when the apply is decided, not when the run began.

use furrow_model::ids::TeamId;

use super::Run;
use crate::access::{Action, Permitted};
use crate::{Error, Result, Tx};

#[derive(Clone, Debug)]
pub struct Approvals {
    pub required: usize,
    /// With its name. `None` lets anyone approve who may apply.
    pub team: Option<(TeamId, String)>,
    /// The usernames of those whose approval counts.
    pub given: Vec<String>,
}

impl Approvals {
    pub fn missing(&self) -> usize {
        self.required.saturating_sub(self.given.len())
    }
}

pub(crate) fn describe(count: usize, team: Option<&str>) -> String {
    let source = team.map_or("someone who may apply".to_owned(), |team| format!("the team {team}"));
    format!("{count} approval{} from {source}, other than the run's author", if count == 1 { "" } else { "s" })
}

pub(super) fn require_approver(run: &Permitted<Run>) -> Result<()> {
    let actor = run.actor();
    match &run.approvals.team {
        None => run.require(Action::Apply)?,
        Some((team, _)) if actor.is_in(*team) => {}
        Some((_, name)) => {
            return Err(Error::Forbidden(format!("Only members of the team {name} can approve runs here.")));
        }
    }
    actor.require_person()?;
    if run.author == Some(actor.id) {
        return Err(Error::Forbidden("You started this run, so someone else must approve it.".into()));
    }
    Ok(())
}

/// Returns whether it is new.
pub(super) async fn add(tx: &mut Tx, run: &Permitted<Run>) -> Result<bool> {
    let added = sqlx::query!(
        "INSERT INTO approvals (run_id, user_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        run.id.uuid(),
        run.actor().id.uuid()
    );
    Ok(added.execute(tx).await?.rows_affected() > 0)
}
