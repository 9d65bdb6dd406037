//! The one permission check.
//!
//! Invariant: operations take a [`Permitted`] object, which only [`Actor::see`] makes, and ask it for the right
//! they need. Whoever may not see an object is told that it does not exist.

use std::ops::Deref;

use furrow_model::ids::UserId;

use crate::{Error, Result};

/// Someone whose credentials were checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Actor {
    pub id: UserId,
    pub username: String,
    pub site_admin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    See,
    CreateOrganization,
    ManageOrganization,
    ManagePools,
    ManageProjects,
    ManageVariableSets,
    Comment,
    CreateWorkspace,
    ManageWorkspace,
    UseLocalPaths,
    ReadVariables,
    WriteVariables,
    Plan,
    Apply,
    Lock,
    ForceUnlock,
    ReadOutputs,
    ReadState,
    WriteState,
}

impl Action {
    fn phrase(self) -> &'static str {
        match self {
            Self::See => "see this",
            Self::CreateOrganization => "create organizations",
            Self::ManageOrganization => "manage this organization",
            Self::ManagePools => "manage this organization's pools",
            Self::ManageProjects => "manage this organization's projects",
            Self::ManageVariableSets => "manage this organization's variable sets",
            Self::Comment => "comment here",
            Self::CreateWorkspace => "create workspaces here",
            Self::ManageWorkspace => "manage this workspace",
            Self::UseLocalPaths => "use a repository on the executor's own disk",
            Self::ReadVariables => "read these variables",
            Self::WriteVariables => "change these variables",
            Self::Plan => "start runs here",
            Self::Apply => "apply, discard or cancel runs here",
            Self::Lock => "lock or unlock this workspace",
            Self::ForceUnlock => "break someone else's lock",
            Self::ReadOutputs => "read these outputs",
            Self::ReadState => "read this state",
            Self::WriteState => "write this state",
        }
    }
}

impl Actor {
    /// Site administrators may do everything, and nobody else anything.
    pub fn may(&self, _action: Action) -> bool {
        self.site_admin
    }

    pub(crate) fn require(&self, action: Action) -> Result<()> {
        if self.may(action) {
            Ok(())
        } else {
            Err(Error::Forbidden(format!("You may not {}. Ask an administrator.", action.phrase())))
        }
    }

    /// Turns an object fresh from the database into proof that this actor may see it.
    pub(crate) fn see<T>(&self, noun: &'static str, stored: Option<T>) -> Result<Permitted<T>> {
        let object = stored.filter(|_| self.may(Action::See)).ok_or(Error::NotFound(noun))?;
        Ok(Permitted { actor: self.clone(), object })
    }
}

#[derive(Clone, Debug)]
pub struct Permitted<T> {
    actor: Actor,
    object: T,
}

impl<T> Permitted<T> {
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    pub fn allows(&self, action: Action) -> bool {
        self.actor.may(action)
    }

    pub(crate) fn require(&self, action: Action) -> Result<()> {
        self.actor.require(action)
    }

    /// The same proof for objects that belong to this one.
    pub(crate) fn extend_to<U>(&self, objects: Vec<U>) -> Vec<Permitted<U>> {
        objects.into_iter().map(|object| Permitted { actor: self.actor.clone(), object }).collect()
    }
}

impl<T> Deref for Permitted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}
