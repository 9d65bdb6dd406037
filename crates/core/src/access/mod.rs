//! The one permission check.
//!
//! Invariant: operations take a [`Permitted`] object, which only [`Actor::see`] makes, and ask it for the right
//! they need. Whoever may not see an object is told that it does not exist.

mod actor;
mod holdings;

use std::ops::Deref;

pub(crate) use actor::Pass;
pub use actor::{Actor, Kind, Via, Visit};
pub use furrow_model::access::Action;
use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, ProjectId, WorkspaceId};
pub(crate) use holdings::Holdings;

use crate::{Error, Result};

/// Where an object lies. What is held on an organization or a project holds for all that is in it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope {
    pub organization: Option<OrganizationId>,
    pub project: Option<ProjectId>,
    pub workspace: Option<WorkspaceId>,
}

impl Scope {
    pub(crate) fn organization(id: OrganizationId) -> Self {
        Self { organization: Some(id), ..Self::default() }
    }

    pub(crate) fn project(organization: OrganizationId, id: ProjectId) -> Self {
        Self { project: Some(id), ..Self::organization(organization) }
    }

    pub(crate) fn workspace(organization: OrganizationId, project: ProjectId, id: WorkspaceId) -> Self {
        Self { workspace: Some(id), ..Self::project(organization, project) }
    }
}

/// A stored object that is not for everyone to see.
pub(crate) trait Protected {
    const NOUN: &str;

    fn scope(&self) -> Scope;

    /// `rights` are the actor's in the object's scope.
    fn is_visible(&self, actor: &Actor, rights: Rights) -> bool;

    /// Removes what the object says of other objects that the actor may not see.
    fn hide_details(&mut self, _actor: &Actor) {}
}

fn require(actor: &Actor, rights: Rights, action: Action) -> Result<()> {
    let way_out = match actor.kind {
        _ if rights.has(action) => return Ok(()),
        _ if !Rights::OWNER.has(action) => "Ask a site administrator",
        Kind::Person | Kind::Team => "Ask an owner of the organization",
        // Their rights are fixed, so nobody could grant more.
        Kind::Organization | Kind::Audit => "No token of this kind may. Use a team's token, or your own",
    };
    Err(Error::Forbidden(format!("You may not {}. {way_out}.", action.phrase())))
}

impl Actor {
    pub(crate) fn require(&self, scope: Scope, action: Action) -> Result<()> {
        require(self, self.rights(scope), action)
    }

    /// Proof for what belongs to no organization.
    pub fn site(&self) -> Permitted<Site> {
        let scope = Scope::default();
        Permitted { actor: self.clone(), scope, rights: self.rights(scope), object: Site }
    }

    /// Turns an object fresh from the database into proof that this actor may see it.
    pub(crate) fn see<T: Protected>(&self, stored: Option<T>) -> Result<Permitted<T>> {
        let mut object = stored.ok_or(Error::NotFound(T::NOUN))?;
        let scope = object.scope();
        let rights = self.rights(scope);
        if !object.is_visible(self, rights) {
            return Err(Error::NotFound(T::NOUN));
        }
        object.hide_details(self);
        Ok(Permitted { actor: self.clone(), scope, rights, object })
    }

    /// Leaves out those that this actor may not see.
    pub(crate) fn sift<T: Protected>(&self, stored: Vec<T>) -> Vec<Permitted<T>> {
        stored.into_iter().filter_map(|object| self.see(Some(object)).ok()).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Site;

#[derive(Clone, Debug)]
pub struct Permitted<T> {
    actor: Actor,
    scope: Scope,
    rights: Rights,
    object: T,
}

impl<T> Permitted<T> {
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    pub(crate) fn place(&self) -> Scope {
        self.scope
    }

    pub fn allows(&self, action: Action) -> bool {
        self.rights.has(action)
    }

    /// Here, or on any project or workspace of this organization.
    pub fn allows_somewhere(&self, action: Action) -> bool {
        self.allows(action) || self.actor.places(self.scope).any(|place| self.actor.rights(place).has(action))
    }

    pub fn require(&self, action: Action) -> Result<()> {
        require(&self.actor, self.rights, action)
    }

    pub(crate) fn require_somewhere(&self, action: Action) -> Result<()> {
        if self.allows_somewhere(action) { Ok(()) } else { self.require(action) }
    }

    /// Nobody but an owner hands out, or takes away, more than they have.
    pub(crate) fn require_all(&self, rights: Rights) -> Result<()> {
        let lacking = Action::ALL.iter().find(|&&action| rights.has(action) && !self.allows(action));
        match lacking.filter(|_| !self.allows(Action::ManageOrganization)) {
            None => Ok(()),
            Some(action) => Err(Error::Forbidden(format!(
                "That includes the right to {}, which you do not have yourself. Ask an owner of the organization.",
                action.phrase()
            ))),
        }
    }

    /// The same proof for an object that has no rights of its own.
    pub(crate) fn extend<U>(&self, object: U) -> Permitted<U> {
        Permitted { actor: self.actor.clone(), scope: self.scope, rights: self.rights, object }
    }

    pub(crate) fn extend_to<U>(&self, objects: Vec<U>) -> Vec<Permitted<U>> {
        objects.into_iter().map(|object| self.extend(object)).collect()
    }
}

impl<T> Deref for Permitted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}
