//! Starting an audit entry for what an actor does.

use furrow_platform::audit::AuditEntry;

use super::{Actor, Permitted};

impl Actor {
    pub fn audit(&self, action: &str) -> AuditEntry {
        AuditEntry::by_user(
            (self.id, &self.username),
            self.credential.via,
            self.credential.token,
            self.credential.address,
            action,
        )
    }
}

impl<T> Permitted<T> {
    pub fn audit(&self, action: &str) -> AuditEntry {
        self.actor().audit(action).within(self.place())
    }
}
