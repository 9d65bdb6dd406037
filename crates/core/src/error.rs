pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Sorted by what the caller does next. Every message is written for the person who will read it.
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
    /// Worth trying again.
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

    pub(crate) fn internal(what: &str, cause: impl std::fmt::Display) -> Self {
        Self::Internal(format!("{what}: {cause}."))
    }

    /// The HTTP status that says the same, shared by the API and the pages.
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

    /// For `or_else`, where nobody waits for the answer: a refusal becomes words to note, and any other error stays one.
    pub(crate) fn into_refusal<T>(self) -> Result<Result<T, String>> {
        if self.status() < 500 { Ok(Err(self.to_string())) } else { Err(self) }
    }

    /// For `map_err`: a hidden parent must read the same as a missing child.
    pub(crate) fn as_missing(noun: &'static str) -> impl FnOnce(Self) -> Self {
        move |error| if matches!(error, Self::NotFound(_)) { Self::NotFound(noun) } else { error }
    }

    /// For `map_err`: blames `field` when a unique index refuses the row.
    pub(crate) fn if_taken(field: &'static str, message: String) -> impl FnOnce(sqlx::Error) -> Self {
        move |error| match error.as_database_error() {
            Some(refusal) if refusal.is_unique_violation() => Self::invalid(field, message),
            _ => error.into(),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|refusal| refusal.code()).unwrap_or_default();
        let unreachable = matches!(
            error,
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed
        );
        // Connection trouble, deadlock, lack of resources, shutdown, and a failover to a read-only server.
        let passing = ["08", "40", "53", "57", "25006"].iter().any(|class| code.starts_with(class));
        if code == "22021" || code == "22P05" {
            Self::invalid("", "Text cannot contain a NUL character.")
        } else if unreachable || passing {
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
