//! The runs that change a workspace's state, or where it is kept, and no infrastructure.

use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_ARGUMENTS: usize = 500;
const MAX_ARGUMENT_BYTES: usize = 2048;

crate::text_enum! {
    pub enum StateCommand {
        Import = "import",
        Move = "mv",
        Remove = "rm",
        Taint = "taint",
        Untaint = "untaint",
        /// Copies the state from the backend that the code declares into Furrow, which then keeps it.
        MoveHere = "move-here",
        /// Writes Furrow's state to the backend that the code declares, which then keeps it.
        MoveBack = "move-back",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateOperation {
    pub command: StateCommand,
    /// The arguments as the engine's command takes them.
    #[serde(default)]
    pub args: Vec<String>,
}

impl StateCommand {
    /// Whether the command changes which backend keeps the state.
    pub fn moves_state(self) -> bool {
        matches!(self, Self::MoveHere | Self::MoveBack)
    }
}

impl StateOperation {
    /// Trims the arguments, and drops the blank ones.
    pub fn new<T: AsRef<str>>(command: StateCommand, args: impl IntoIterator<Item = T>) -> Self {
        let args = args.into_iter().map(|it| it.as_ref().trim().to_owned()).filter(|it| !it.is_empty());
        Self { command, args: args.collect() }
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        let (counts, usage) = match self.command {
            StateCommand::Import => (2..=2, "An import takes a resource's address and the object's id."),
            StateCommand::Move => (2..=2, "A move takes the old address and the new one."),
            StateCommand::Remove => (1..=MAX_ARGUMENTS, "A removal takes 1 to 500 addresses."),
            StateCommand::Taint | StateCommand::Untaint => (1..=1, "Give the address of one resource."),
            StateCommand::MoveHere | StateCommand::MoveBack => (0..=0, "Moving the whole state takes no arguments."),
        };
        let addresses = self.args.iter().take(if self.command == StateCommand::Import { 1 } else { usize::MAX });
        if !counts.contains(&self.args.len()) {
            Err(usage)
        } else if self.args.iter().any(|it| it.len() > MAX_ARGUMENT_BYTES || it.contains(char::is_control)) {
            Err("An address or an id is one line of at most 2048 bytes.")
        } else if addresses.into_iter().any(|address| address.starts_with('-')) {
            Err("A state operation takes no flags. Give addresses, such as aws_instance.web.")
        } else {
            Ok(())
        }
    }

    /// Hides the id of an import. For some resources, such as `random_password`, the id is the secret itself.
    pub fn without_id(&self) -> Self {
        let mut shown = self.clone();
        if let (StateCommand::Import, Some(id)) = (self.command, shown.args.get_mut(1)) {
            *id = "(sensitive)".into();
        }
        shown
    }

    pub fn title(&self) -> &'static str {
        match self.command {
            StateCommand::Import => "Import a resource",
            StateCommand::Move => "Move a resource in the state",
            StateCommand::Remove => "Remove resources from the state",
            StateCommand::Taint => "Taint a resource",
            StateCommand::Untaint => "Untaint a resource",
            StateCommand::MoveHere => "Move the state into Furrow",
            StateCommand::MoveBack => "Move the state back to the code's backend",
        }
    }
}

impl fmt::Display for StateOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "state {}", self.command)?;
        self.args.iter().try_for_each(|argument| write!(f, " {argument}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_takes_its_own_arguments_and_no_flags() {
        use StateCommand::*;
        let is_valid = |command, args: &[&str]| StateOperation::new(command, args).check().is_ok();
        assert!(
            is_valid(Import, &[" a.b\r", "-id", ""]) && is_valid(Remove, &["a.b", "a.c"]) && is_valid(MoveHere, &[])
        );
        assert!(!is_valid(Import, &["a.b"]) && !is_valid(Taint, &["a.b", "a.c"]) && !is_valid(MoveBack, &["a.b"]));
        assert!(!is_valid(Move, &["a.b", "-state-out=/tmp/x"]) && !is_valid(Remove, &["a.b\na.c"]));
    }
}
