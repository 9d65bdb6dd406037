//! Telling from a resource's history that it does not settle.
//!
//! Invariant: one change, or one repair of drift, proves nothing, and neither does an id or a name that two resources
//! share. However often drift comes back, a person may be causing it: only a plan right after the apply can rule that out.

mod wording;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::ids::{RunId, StateVersionId, WorkspaceId};
use crate::intents::{Attribute, Deed, IdChange, Intent, Intents, Mark};

const KEPT_IDS: usize = 10;

crate::text_enum! {
    pub enum Kind {
        IdChanged = "id-changed",
        NeverConverges = "never-converges",
        Contended = "contended",
    }
}

impl Kind {
    /// Whether it stops automatic applies until someone has acknowledged it.
    pub fn pauses(self) -> bool {
        self != Self::NeverConverges
    }
}

crate::text_enum! {
    /// Why a resource keeps changing.
    pub enum Cause {
        /// The value is computed during each apply.
        Computed = "computed",
        /// The code asks for another value each time.
        Restless = "restless",
        /// The code asks for the same value, and the provider reports another.
        NotKept = "not-kept",
        Vanishes = "vanishes",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub workspace: WorkspaceId,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "sign", rename_all = "kebab-case")]
pub enum Evidence {
    IdChanged { from: String, to: String },
    IdReturned { from: String, to: String },
    Repeats { attributes: Vec<String>, cause: Cause },
    Undone { attributes: Vec<String>, rival: Place },
}

impl Evidence {
    pub fn kind(&self) -> Kind {
        match self {
            Self::IdChanged { .. } => Kind::IdChanged,
            Self::Repeats { .. } => Kind::NeverConverges,
            Self::IdReturned { .. } | Self::Undone { .. } => Kind::Contended,
        }
    }

    pub fn attributes(&self) -> &[String] {
        match self {
            Self::Repeats { attributes, .. } | Self::Undone { attributes, .. } => attributes,
            Self::IdChanged { .. } | Self::IdReturned { .. } => &[],
        }
    }

    pub fn rival(&self) -> Option<&Place> {
        if let Self::Undone { rival, .. } = self { Some(rival) } else { None }
    }
}

/// What a plan was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The commit or upload, and the folder in it.
    pub code: String,
    pub variables: String,
    pub data: String,
}

impl Inputs {
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.code, &self.variables) == (&other.code, &other.variables)
    }
}

/// A plan that is held against the histories of its resources.
pub struct Look<'a> {
    pub workspace: WorkspaceId,
    pub intents: &'a Intents,
    pub inputs: Inputs,
    pub state: Option<StateVersionId>,
    /// It follows the apply at once, so that nobody can have changed anything in between.
    pub is_recheck: bool,
}

/// The last change that was applied to a resource, and what is remembered of those before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub run: RunId,
    pub applied_at: DateTime<Utc>,
    pub intent: Intent,
    pub inputs: Inputs,
    /// The state that the apply left.
    pub state: Option<StateVersionId>,
    /// Whether that change was itself the one before over again.
    pub was_repeat: bool,
    /// How many changes in a row, up to this one, put back what had drifted.
    pub repairs: u32,
    /// Those that updates have taken from this object.
    pub earlier_ids: Vec<String>,
    /// The drift that the convergence check found right after that change: what the service makes of the code's values.
    #[serde(default)]
    pub rewrite: Option<Intent>,
    /// A later plan has left it alone, so whatever comes next does not come right after.
    #[serde(skip)]
    pub has_settled: bool,
}

fn named<'a>(intent: &'a Intent, path: &str) -> Option<&'a Attribute> {
    intent.attributes.iter().find(|it| it.path == path)
}

/// Whether it is a file among the job's own, which no later job has and no person can have touched.
pub fn is_lost_with_job(intent: &Intent) -> bool {
    intent.has_vanished() && intent.marks.iter().any(|mark| mark.is_local)
}

impl History {
    /// What `intent` changes again, though this history's apply was the last and had the same inputs.
    fn repeated<'a>(&self, look: &Look, intent: &'a Intent) -> Option<Vec<&'a Attribute>> {
        let is_fresh = !self.has_settled && self.state == look.state && self.inputs.is_like(&look.inputs);
        // What someone has asked to replace takes those that depend on it along.
        let is_requested = || look.intents.list.iter().any(|it| it.is_requested);
        if !is_fresh || !matches!(intent.deed, Deed::Create | Deed::Update | Deed::Replace) || is_requested() {
            return None;
        }
        let is_again = |now: &&Attribute| match named(&self.intent, &now.path) {
            // A data source that has moved on is a reason to change.
            Some(last) => look.is_recheck || self.inputs.data == look.inputs.data || last.wanted == now.wanted,
            None => self.intent.deed == Deed::Create && (look.is_recheck || self.inputs.data == look.inputs.data),
        };
        let again = Vec::from_iter(intent.attributes.iter().filter(is_again));
        (intent.has_vanished() || !again.is_empty()).then_some(again)
    }

    /// Whether a change repeats the last one, but drift may be the reason. A plan right after its apply will tell.
    pub fn needs_recheck(&self, look: &Look, intent: &Intent) -> bool {
        look.intents.has_drift && !is_lost_with_job(intent) && self.repeated(look, intent).is_some()
    }

    /// Whether the object has only the drift that it had right after its last apply, which another apply cannot mend.
    pub fn expects(&self, intent: &Intent) -> bool {
        let found = |it: &Intent| Vec::from_iter(it.attributes.iter().map(|it| (it.path.clone(), it.found.clone())));
        let is_same = |rewrite: &Intent| rewrite.deed == intent.deed && found(rewrite) == found(intent);
        is_lost_with_job(intent) || self.rewrite.as_ref().is_some_and(is_same)
    }

    pub fn never_converges(&self, look: &Look, intent: &Intent) -> Option<Evidence> {
        let again = self.repeated(look, intent)?;
        let is_certain = match look.intents.has_drift {
            // Someone may have changed this object by hand, or one that it depends on.
            true => self.was_repeat && is_lost_with_job(intent),
            false => self.was_repeat || self.inputs.data == look.inputs.data,
        };
        if !look.is_recheck && !is_certain {
            return None;
        }
        let is_restless = |now: &&Attribute| match named(&self.intent, &now.path) {
            Some(last) => last.wanted != now.wanted,
            None => !intent.has_drifted && intent.deed == Deed::Replace,
        };
        let cause = match () {
            () if again.is_empty() => Cause::Vanishes,
            () if again.iter().all(|it| it.wanted.is_none()) => Cause::Computed,
            () if again.iter().any(is_restless) => Cause::Restless,
            () => Cause::NotKept,
        };
        Some(Evidence::Repeats { attributes: again.iter().map(|it| it.path.clone()).collect(), cause })
    }

    /// The attributes over which this resource, about to be repaired by `intent`, and another undo each other.
    pub fn contends(&self, look: &Look, intent: &Intent, (place, other): (&Place, &History)) -> Option<Vec<String>> {
        let theirs = &other.intent;
        let is_here = place.workspace == look.workspace;
        let is_itself = is_here && place.address == intent.address;
        let are_in_turn = intent.has_drifted && other.repairs > 0 && other.applied_at >= self.applied_at;
        if is_itself || theirs.kind != intent.kind || !are_in_turn {
            return None;
        }
        // Two keys in one bucket are two objects. A name that is fought over says nothing either way.
        let differs = |ours: &Mark| theirs.marks.iter().any(|it| it.name == ours.name && it.digest != ours.digest);
        let are_two = intent.marks.iter().any(|mark| named(intent, &mark.name).is_none() && differs(mark));
        let mut shared =
            intent.marks.intersection(&theirs.marks).filter(|mark| !are_two && (is_here || !mark.is_local));
        if intent.has_vanished() {
            // Namesakes can be cleaned up together, so only a file needs no second round.
            let is_in_earnest = other.run != self.run && self.repairs > 0;
            let name = shared.find(|mark| mark.name == "filename" || mark.name != "id" && is_in_earnest)?;
            return (theirs.has_vanished() && theirs.wanted != intent.wanted).then(|| vec![name.name.clone()]);
        }
        let is_one_object = shared.next().is_some();
        let is_swapped = |ours: &&Attribute| {
            let Some(theirs) = named(theirs, &ours.path) else { return false };
            let is_telling = is_one_object || !ours.is_common && self.repairs > 0;
            is_telling && theirs.wanted.as_ref() == Some(&ours.found) && ours.wanted.as_ref() == Some(&theirs.found)
        };
        let swapped = Vec::from_iter(intent.attributes.iter().filter(is_swapped).map(|it| it.path.clone()));
        (!swapped.is_empty()).then_some(swapped)
    }
}

/// An apply's change to one resource.
pub struct Applied<'a> {
    pub run: RunId,
    pub at: DateTime<Utc>,
    pub look: &'a Look<'a>,
    pub intent: &'a Intent,
    pub id_change: Option<&'a IdChange>,
    /// The state that the apply left.
    pub state: Option<StateVersionId>,
}

impl Applied<'_> {
    /// The history from now on, and what is wrong with the change.
    pub fn after(&self, before: Option<&History>) -> (History, Vec<Evidence>) {
        let Self { look, intent, .. } = *self;
        let was_repeat = before.is_some_and(|it| it.repeated(look, intent).is_some());
        let same_object = before.filter(|_| intent.deed == Deed::Update);
        let (mut earlier_ids, mut found) = (same_object.map(|it| it.earlier_ids.clone()).unwrap_or_default(), vec![]);
        if let Some(IdChange { from, to, .. }) = self.id_change {
            found.extend(intent.keeps_id.then(|| Evidence::IdChanged { from: from.clone(), to: to.clone() }));
            // Where the id follows the code, changing the code back brings the id back.
            let is_unasked = intent.keeps_id || was_repeat;
            if is_unasked && earlier_ids.contains(to) {
                found.push(Evidence::IdReturned { from: from.clone(), to: to.clone() });
            }
            earlier_ids.insert(0, from.clone());
            earlier_ids.truncate(KEPT_IDS);
        }
        let history = History {
            run: self.run,
            applied_at: self.at,
            intent: intent.clone(),
            inputs: look.inputs.clone(),
            state: self.state,
            was_repeat,
            repairs: if intent.has_drifted { before.map_or(0, |it| it.repairs) + 1 } else { 0 },
            earlier_ids,
            rewrite: None,
            has_settled: false,
        };
        (history, found)
    }
}

#[cfg(test)]
mod tests;
