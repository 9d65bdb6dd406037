//! What a plan does to the workspaces that read its outputs, as it is stored and shown.

use serde::{Deserialize, Serialize};

use super::Names;
use crate::plan::Counts;

crate::text_enum! {
    #[derive(Default)]
    pub enum Status {
        #[default]
        Pending = "pending",
        Planned = "planned",
        /// The reader uses a value that is known only after the apply.
        Unknown = "unknown",
        Failed = "failed",
        NotPreviewed = "not-previewed",
    }
}

/// What a preview's plan would do. A replacement also counts as an addition and a destruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewCounts {
    pub counts: Counts,
    pub replacements: u32,
}

/// The effect on one reader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    pub status: Status,
    /// Why there is no plan, in a sentence. It names no workspace.
    pub reason: String,
    /// The changing outputs that the reader uses.
    pub outputs: Names,
    pub unknown_outputs: Names,
    /// Whether the reader's code does not show which outputs it uses, so that `outputs` has all that change.
    pub may_use_any: bool,
    pub plan: Option<PreviewCounts>,
}

impl Effect {
    /// Says what the change does, in words that fit "This … in WORKSPACE".
    pub fn phrase(&self) -> String {
        let PreviewCounts { counts, replacements } = match self.status {
            Status::Pending => return "is being previewed".into(),
            Status::Unknown => return "has an unknown effect".into(),
            Status::Failed => return "fails the preview".into(),
            Status::NotPreviewed => return "was not previewed".into(),
            Status::Planned => self.plan.unwrap_or_default(),
        };
        let all = [
            ("replaces", replacements),
            ("destroys", counts.destroy.saturating_sub(replacements)),
            ("changes", counts.change),
            ("adds", counts.add.saturating_sub(replacements)),
        ];
        let part = |(position, (verb, count))| match (position, count) {
            (0, 1) => format!("{verb} 1 resource"),
            (0, _) => format!("{verb} {count} resources"),
            _ => format!("{verb} {count}"),
        };
        match &Vec::from_iter(all.into_iter().filter(|(_, count)| *count > 0).enumerate().map(part))[..] {
            [] => "changes no resource".into(),
            [only] => only.clone(),
            [first @ .., last] => format!("{} and {last}", first.join(", ")),
        }
    }

    /// Whether the preview loses resources, or fails.
    pub fn is_harmful(&self) -> bool {
        self.status == Status::Failed || self.plan.is_some_and(|plan| plan.counts.destroy > 0)
    }
}

/// What a run stores of its readers. A run that affects none has none of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Downstream {
    /// Whether no effect is pending.
    pub is_settled: bool,
    /// The outputs that the plan removes while a reader still uses them.
    pub removed_outputs: Names,
    /// Whether the same change may still turn out to stop all of those uses.
    pub is_removal_pending: bool,
    /// The admin who has accepted the removal.
    pub overridden_by: Option<String>,
}

impl Downstream {
    pub fn breaks_readers(&self) -> bool {
        !self.removed_outputs.is_empty() && self.overridden_by.is_none()
    }
}

/// Lists at most ten names for a sentence.
pub fn list_names(names: &Names) -> String {
    const MOST: usize = 10;
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    Vec::from_iter(names.iter().take(MOST).map(String::as_str)).join(", ") + &more
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_is_not_also_told_as_an_addition_and_a_destruction() {
        let phrase = |add, change, destroy, replacements| {
            let plan = Some(PreviewCounts { counts: Counts { add, change, destroy, import: 0 }, replacements });
            Effect { status: Status::Planned, plan, ..Effect::default() }.phrase()
        };
        assert_eq!(phrase(3, 0, 3, 3), "replaces 3 resources");
        assert_eq!(phrase(3, 4, 2, 1), "replaces 1 resource, destroys 1, changes 4 and adds 2");
        assert_eq!(phrase(0, 0, 0, 0), "changes no resource");
    }
}
