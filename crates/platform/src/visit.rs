//! How a request reached the server, as the audit log records it.

use std::net::IpAddr;

furrow_model::text_enum! {
    /// How the actor of an audited action reached the server.
    pub enum Via {
        Session = "session",
        Token = "token",
        /// A password, a link or single sign-on, before there is a session.
        SignIn = "sign-in",
        Job = "job",
        /// A comment on a pull request, by a linked account.
        Comment = "comment",
        /// The server itself, or a command with access to its database.
        Server = "server",
    }
}

/// The IP address and the user agent of a request.
#[derive(Clone, Debug, Default)]
pub struct ClientInfo {
    pub address: Option<IpAddr>,
    pub agent: String,
}
