//! The error type that the server's crates share.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error, classified by what the caller does next. Every message is written for the person who will read it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The token is missing, wrong or expired.")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    #[error("There is no such {0}, or you may not see it.")]
    NotFound(&'static str),
    #[error("{message}")]
    Invalid { field: &'static str, message: String },
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Throttled(String),
    #[error("The job has ended or its lease has run out.")]
    JobEnded,
    /// The failure is temporary, so the request is worth retrying.
    #[error("{0}")]
    Unavailable(String),
    /// The blob store has been failing for a while.
    #[error("{0}")]
    Storage(String),
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        Self::Invalid { field, message: message.into() }
    }

    pub fn internal(what: &str, cause: impl std::fmt::Display) -> Self {
        Self::Internal(format!("{what}: {cause}."))
    }

    /// Returns the HTTP status for this error. The API and the pages both use it.
    pub fn status(&self) -> u16 {
        match self {
            Self::Unauthenticated => 401,
            Self::Forbidden(_) => 403,
            Self::NotFound(_) => 404,
            Self::Conflict(_) => 409,
            Self::JobEnded => 410,
            Self::TooLarge(_) => 413,
            Self::Invalid { .. } => 422,
            Self::Throttled(_) => 429,
            Self::Internal(_) => 500,
            Self::Unavailable(_) => 503,
            Self::Storage(_) => 507,
        }
    }

    /// Turns a client error (a status below 500) into a message, and passes any other error on. Use it with `or_else`
    /// in background work, where a refusal is stored because no client is waiting for it.
    pub fn into_refusal<T>(self) -> Result<Result<T, String>> {
        if self.status() < 500 { Ok(Err(self.to_string())) } else { Err(self) }
    }

    /// Returns a `map_err` function that makes a `NotFound` error name `noun`. A parent that the actor may not see must
    /// give the same error as a missing child.
    pub fn as_missing(noun: &'static str) -> impl FnOnce(Self) -> Self {
        move |error| if matches!(error, Self::NotFound(_)) { Self::NotFound(noun) } else { error }
    }

    /// Returns a `map_err` function that turns a unique violation into a validation error on `field`.
    pub fn if_taken(field: &'static str, message: String) -> impl FnOnce(sqlx::Error) -> Self {
        move |error| match error.as_database_error() {
            Some(db_error) if db_error.is_unique_violation() => Self::invalid(field, message),
            _ => error.into(),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|db_error| db_error.code()).unwrap_or_default();
        let unreachable = matches!(
            error,
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed
        );
        // These SQLSTATE codes mean a connection failure, a rollback, a lack of resources, a shutdown, and a failover
        // to a read-only server.
        let is_transient = ["08", "40", "53", "57", "25006"].iter().any(|class| code.starts_with(class));
        // Operations check their objects first. So a missing row, or a violation of a not-null, foreign key or unique
        // constraint, means that another transaction has committed since that check.
        let is_lost_race = matches!(error, sqlx::Error::RowNotFound) || ["23502", "23503", "23505"].contains(&&*code);
        if code == "22021" || code == "22P05" {
            Self::invalid("", "Text cannot contain a NUL character.")
        } else if code == "40P01" {
            Self::Unavailable("The request collided with another one, and has changed nothing. Send it again.".into())
        } else if is_lost_race {
            tracing::warn!("A request has lost a race with another one: {error}");
            let why = "Something that this request needs was deleted or changed at the same moment. Look at it again.";
            Self::Conflict(why.into())
        } else if unreachable || is_transient {
            Self::Unavailable(format!("The database is not available: {error}. Try again shortly."))
        } else {
            Self::internal("The database refused a query", error)
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal("A background task failed", error)
    }
}

impl From<furrow_git::hosts::Error> for Error {
    fn from(error: furrow_git::hosts::Error) -> Self {
        use furrow_git::hosts::Error::*;
        match error {
            Throttled(_) => Self::Throttled(error.to_string()),
            Unavailable(_) => Self::Unavailable(error.to_string()),
            Credentials(_) => Self::Forbidden(error.to_string()),
            NotFound | Refused(_) => Self::invalid("", error.to_string()),
        }
    }
}

impl From<furrow_git::Error> for Error {
    fn from(error: furrow_git::Error) -> Self {
        Self::Unavailable(format!("The server cannot read the repository: {error}"))
    }
}
