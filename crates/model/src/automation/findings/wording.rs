//! Describes a finding in words: what was seen, its likely cause, and what to do.

use super::{Cause, Evidence, Place};

impl Evidence {
    /// The full explanation. `name` describes another resource, in as much detail as the reader is allowed to see.
    pub fn explain(&self, name: impl FnOnce(&Place) -> String) -> String {
        let attributes = self.attributes().join(", ");
        match self {
            Self::IdChanged { from, to } => format!(
                "An update changed its id from {from:?} to {to:?}, though the plan showed the id as unchanged. \
                 The provider has probably written to another object than the one in the state, and the state now \
                 points at that one. Check both objects before the next apply, and tell the provider's maintainers."
            ),
            Self::IdReturned { from, to } => format!(
                "An update took its id from {from:?} back to {to:?}, which it has had before. The resource is probably \
                 switching between two objects and overwriting each in turn, for instance because the provider finds \
                 them by a name that both have. Check who else uses each object."
            ),
            Self::Undone { rival, .. } => format!(
                "It and {} undo each other in turn ({attributes}): after either is applied, the other has drifted. \
                 Both probably manage the same object. Remove one of them, or give each an object of its own.",
                name(rival)
            ),
            Self::Repeats { cause: Cause::Vanishes, .. } => {
                "It is to be created again right after it was created, with the same code and variables. Something \
                 removes or overwrites the object, or it is a file in the checkout, which every run gets anew."
                    .to_owned()
            }
            Self::Repeats { cause, .. } => {
                let why = match cause {
                    Cause::Computed => {
                        "The value is known only during an apply, as with timestamp() or uuid(). \
                         Keep it in a resource such as time_static, or list it in ignore_changes."
                    }
                    Cause::Unstable => {
                        "The code gives another value in each plan, as plantimestamp() does. \
                         Use a value that stays, or list it in ignore_changes."
                    }
                    Cause::NotKept | Cause::Vanishes => {
                        "The provider reports another value than the code sets: the service rewrites it, or something \
                         else changes it back. Write it as the service does, or list it in ignore_changes."
                    }
                };
                format!("Right after an apply of the same code and variables, this changes again: {attributes}. {why}")
            }
        }
    }

    /// A one-line description for readers whose rights are unknown. It has no ids, map keys or names of workspaces.
    pub fn headline(&self) -> String {
        let mut names = Vec::from_iter(self.attributes().iter().filter_map(|path| path.split(['.', '[']).next()));
        names.sort_unstable();
        names.dedup();
        match self {
            Self::IdChanged { .. } => "an update changed its id".into(),
            Self::IdReturned { .. } => "an update brought back an earlier id".into(),
            Self::Undone { .. } => format!("it and another resource undo each other ({})", names.join(", ")),
            Self::Repeats { .. } if names.is_empty() => "it is created again after every apply".into(),
            Self::Repeats { .. } => format!("it changes again after every apply ({})", names.join(", ")),
        }
    }
}
