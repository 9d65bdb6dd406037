//! Detects, from a resource's history, that the resource does not converge.
//!
//! Invariant: a single change or a single repair of drift is not evidence, and neither is an id or a name that two
//! resources share. However often drift comes back, a person may be causing it. Only a plan right after the apply can
//! rule that out.

mod wording;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::ids::{RunId, StateVersionId, WorkspaceId};
use crate::plan::changes::{Attribute, ChangeAction, IdChange, Identifier, PlannedChange, PlannedChanges};

const MAX_EARLIER_IDS: usize = 10;

crate::text_enum! {
    pub enum Kind {
        IdChanged = "id-changed",
        NeverConverges = "never-converges",
        Contended = "contended",
    }
}

impl Kind {
    /// Whether a finding of this kind stops automatic applies until someone has acknowledged it.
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
        Unstable = "restless",
        /// The code asks for the same value, and the provider reports another.
        NotKept = "not-kept",
        /// The object is gone again after each apply.
        Vanishes = "vanishes",
    }
}

/// A resource in a workspace.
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

/// The inputs from which a plan was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The commit or upload, and the working directory in it.
    pub code: String,
    /// A digest of the variables.
    pub variables: String,
    /// A digest of what the data sources returned.
    pub data: String,
}

impl Inputs {
    /// Whether both have the same code and variables. The results of data sources may differ.
    pub fn has_same_code_and_variables(&self, other: &Self) -> bool {
        (&self.code, &self.variables) == (&other.code, &other.variables)
    }
}

/// A plan that is compared with the histories of its resources.
pub struct PlanContext<'a> {
    pub workspace: WorkspaceId,
    pub planned_changes: &'a PlannedChanges,
    pub inputs: Inputs,
    pub state: Option<StateVersionId>,
    /// Whether the plan ran right after the apply, so that nobody can have changed anything in between.
    pub is_recheck: bool,
}

/// The last change that was applied to a resource, and a summary of the earlier ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub run: RunId,
    pub applied_at: DateTime<Utc>,
    #[serde(rename = "intent")]
    pub change: PlannedChange,
    pub inputs: Inputs,
    /// The state version that the apply produced.
    pub state: Option<StateVersionId>,
    /// Whether the last change repeated the one before it.
    pub was_repeat: bool,
    /// How many changes in a row, up to the last one, repaired drift.
    pub repairs: u32,
    /// The ids that this object had before updates changed them, newest first.
    pub earlier_ids: Vec<String>,
    /// The drift that the convergence check found right after the last change. It shows how the remote service rewrites
    /// the values in the code.
    #[serde(default)]
    pub rewrite: Option<PlannedChange>,
    /// Whether a later plan has left the resource unchanged. If so, its next change does not count as a repeat.
    #[serde(skip)]
    pub has_settled: bool,
}

fn attribute_at<'a>(change: &'a PlannedChange, path: &str) -> Option<&'a Attribute> {
    change.attributes.iter().find(|it| it.path == path)
}

/// Whether the resource is a file in the job's own folder that has vanished. No later job has such a file, and no
/// person can have changed it.
pub fn is_lost_with_job(change: &PlannedChange) -> bool {
    change.has_vanished() && change.identifiers.iter().any(|identifier| identifier.is_local)
}

impl History {
    /// The attributes that `change` changes again although nothing has been applied since and the inputs are the same.
    /// Returns `None` if the change is not a repeat.
    fn repeated_attributes<'a>(&self, context: &PlanContext, change: &'a PlannedChange) -> Option<Vec<&'a Attribute>> {
        let follows_directly = !self.has_settled
            && self.state == context.state
            && self.inputs.has_same_code_and_variables(&context.inputs);
        // A requested replacement also changes the resources that depend on the replaced one.
        let is_requested = || context.planned_changes.list.iter().any(|it| it.is_requested);
        if !follows_directly
            || !matches!(change.action, ChangeAction::Create | ChangeAction::Update | ChangeAction::Replace)
            || is_requested()
        {
            return None;
        }
        let is_repeated = |now: &&Attribute| match attribute_at(&self.change, &now.path) {
            // A data source that returns something new is a valid reason for a change.
            Some(last) => context.is_recheck || self.inputs.data == context.inputs.data || last.wanted == now.wanted,
            None => {
                self.change.action == ChangeAction::Create
                    && (context.is_recheck || self.inputs.data == context.inputs.data)
            }
        };
        let repeated = Vec::from_iter(change.attributes.iter().filter(is_repeated));
        (change.has_vanished() || !repeated.is_empty()).then_some(repeated)
    }

    /// Whether a change repeats the last one in a plan that has drift. The drift may be the cause, so only a plan right
    /// after the apply can decide.
    pub fn needs_recheck(&self, context: &PlanContext, change: &PlannedChange) -> bool {
        context.planned_changes.has_drift
            && !is_lost_with_job(change)
            && self.repeated_attributes(context, change).is_some()
    }

    /// Whether the object has only the drift that it had right after its last apply. Another apply cannot repair that.
    pub fn is_expected_drift(&self, change: &PlannedChange) -> bool {
        let found =
            |it: &PlannedChange| Vec::from_iter(it.attributes.iter().map(|it| (it.path.clone(), it.found.clone())));
        let is_same = |rewrite: &PlannedChange| rewrite.action == change.action && found(rewrite) == found(change);
        is_lost_with_job(change) || self.rewrite.as_ref().is_some_and(is_same)
    }

    pub fn never_converges(&self, context: &PlanContext, change: &PlannedChange) -> Option<Evidence> {
        let repeated = self.repeated_attributes(context, change)?;
        let is_certain = match context.planned_changes.has_drift {
            // Someone may have changed this object, or one that it depends on, by hand.
            true => self.was_repeat && is_lost_with_job(change),
            false => self.was_repeat || self.inputs.data == context.inputs.data,
        };
        if !context.is_recheck && !is_certain {
            return None;
        }
        let is_unstable = |now: &&Attribute| match attribute_at(&self.change, &now.path) {
            Some(last) => last.wanted != now.wanted,
            None => !change.has_drifted && change.action == ChangeAction::Replace,
        };
        let cause = match () {
            () if repeated.is_empty() => Cause::Vanishes,
            () if repeated.iter().all(|it| it.wanted.is_none()) => Cause::Computed,
            () if repeated.iter().any(is_unstable) => Cause::Unstable,
            () => Cause::NotKept,
        };
        Some(Evidence::Repeats { attributes: repeated.iter().map(|it| it.path.clone()).collect(), cause })
    }

    /// The attributes in which this resource and another undo each other's changes. `change` is the repair that is
    /// planned for this resource.
    pub fn contended_attributes(
        &self,
        context: &PlanContext,
        change: &PlannedChange,
        (place, other): (&Place, &History),
    ) -> Option<Vec<String>> {
        let theirs = &other.change;
        let is_same_workspace = place.workspace == context.workspace;
        let is_itself = is_same_workspace && place.address == change.address;
        let take_turns = change.has_drifted && other.repairs > 0 && other.applied_at >= self.applied_at;
        if is_itself || theirs.kind != change.kind || !take_turns {
            return None;
        }
        // If any identifying attribute differs, these are two objects, such as two keys in one bucket. An attribute
        // that this change itself alters is no evidence either way, so it is skipped.
        let differs =
            |ours: &Identifier| theirs.identifiers.iter().any(|it| it.name == ours.name && it.digest != ours.digest);
        let are_different_objects = change
            .identifiers
            .iter()
            .any(|identifier| attribute_at(change, &identifier.name).is_none() && differs(identifier));
        let mut shared = change
            .identifiers
            .intersection(&theirs.identifiers)
            .filter(|identifier| !are_different_objects && (is_same_workspace || !identifier.is_local));
        if change.has_vanished() {
            // Objects with the same name can be cleaned up together, so a shared name counts only from the second
            // repair on. A shared file name counts at once.
            let is_second_repair = other.run != self.run && self.repairs > 0;
            let name = shared
                .find(|identifier| identifier.name == "filename" || identifier.name != "id" && is_second_repair)?;
            return (theirs.has_vanished() && theirs.wanted != change.wanted).then(|| vec![name.name.clone()]);
        }
        let is_one_object = shared.next().is_some();
        let is_swapped = |ours: &&Attribute| {
            let Some(theirs) = attribute_at(theirs, &ours.path) else { return false };
            let is_evidence = is_one_object || !ours.is_common && self.repairs > 0;
            is_evidence && theirs.wanted.as_ref() == Some(&ours.found) && ours.wanted.as_ref() == Some(&theirs.found)
        };
        let swapped = Vec::from_iter(change.attributes.iter().filter(is_swapped).map(|it| it.path.clone()));
        (!swapped.is_empty()).then_some(swapped)
    }
}

/// An apply's change to one resource.
pub struct Applied<'a> {
    pub run: RunId,
    pub at: DateTime<Utc>,
    pub context: &'a PlanContext<'a>,
    pub change: &'a PlannedChange,
    pub id_change: Option<&'a IdChange>,
    /// The state version that the apply produced.
    pub state: Option<StateVersionId>,
}

impl Applied<'_> {
    /// Returns the resource's new history, and any evidence that this change gives.
    pub fn after(&self, before: Option<&History>) -> (History, Vec<Evidence>) {
        let Self { context, change, .. } = *self;
        let was_repeat = before.is_some_and(|it| it.repeated_attributes(context, change).is_some());
        let same_object = before.filter(|_| change.action == ChangeAction::Update);
        let (mut earlier_ids, mut found) = (same_object.map(|it| it.earlier_ids.clone()).unwrap_or_default(), vec![]);
        if let Some(IdChange { from, to, .. }) = self.id_change {
            found.extend(change.keeps_id.then(|| Evidence::IdChanged { from: from.clone(), to: to.clone() }));
            // If the id is derived from the code, reverting the code brings the id back, and that is not a finding.
            let is_unexpected = change.keeps_id || was_repeat;
            if is_unexpected && earlier_ids.contains(to) {
                found.push(Evidence::IdReturned { from: from.clone(), to: to.clone() });
            }
            earlier_ids.insert(0, from.clone());
            earlier_ids.truncate(MAX_EARLIER_IDS);
        }
        let history = History {
            run: self.run,
            applied_at: self.at,
            change: change.clone(),
            inputs: context.inputs.clone(),
            state: self.state,
            was_repeat,
            repairs: if change.has_drifted { before.map_or(0, |it| it.repairs) + 1 } else { 0 },
            earlier_ids,
            rewrite: None,
            has_settled: false,
        };
        (history, found)
    }
}

#[cfg(test)]
mod tests;
