//! Ids are UUIDs in the database, and a prefix with 22 letters and digits everywhere else.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

const DIGITS: usize = 22;

#[derive(Debug, thiserror::Error)]
#[error("expected an id that starts with \"{prefix}-\"")]
pub struct InvalidId {
    prefix: &'static str,
}

fn parse(prefix: &'static str, text: &str) -> Result<Uuid, InvalidId> {
    text.strip_prefix(prefix)
        .and_then(|rest| rest.strip_prefix('-'))
        .filter(|digits| digits.len() == DIGITS)
        .and_then(|digits| base62::decode(digits).ok())
        .map(Uuid::from_u128)
        .ok_or(InvalidId { prefix })
}

macro_rules! ids {
    ($($name:ident = $prefix:literal,)+) => {$(
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(into = "String", try_from = "String")]
        #[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
        pub struct $name(Uuid);

        impl $name {
            /// Generates a time-ordered id, so that new rows land at the end of their indexes.
            pub fn generate() -> Self {
                Self(Uuid::now_v7())
            }

            pub fn uuid(self) -> Uuid {
                self.0
            }
        }

        impl From<Uuid> for $name {
            fn from(uuid: Uuid) -> Self {
                Self(uuid)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}-{:0>DIGITS$}", $prefix, base62::encode(self.0.as_u128()))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                parse($prefix, text).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> String {
                id.to_string()
            }
        }
    )+};
}

ids! {
    ApplyId = "apply",
    AssessmentId = "asmtres",
    AuditId = "ae",
    BlobId = "blob",
    BulkActionId = "bulk",
    CandidateId = "rc",
    ChangeSetId = "cs",
    CommentId = "wsc",
    ConfigurationId = "cv",
    ConnectionId = "oc",
    ConnectionTokenId = "ot",
    DeliveryId = "dlv",
    ExecutorId = "agent",
    FindingId = "fnd",
    GrantId = "tws",
    HostKeyId = "hk",
    IdentityKeyId = "key",
    JobId = "job",
    MembershipId = "ou",
    MirroredId = "mir",
    ModuleId = "mod",
    ModuleVersionId = "modver",
    NoticeId = "ntc",
    NotificationId = "nc",
    OrganizationId = "org",
    OutputId = "wsout",
    PlanId = "plan",
    PlatformId = "provpltfrm",
    PolicyCheckId = "polchk",
    PolicyId = "pol",
    PolicySetId = "polset",
    PoolId = "apool",
    ProjectGrantId = "tprj",
    ProjectId = "prj",
    ProviderId = "prov",
    ProviderVersionId = "provver",
    PullRequestId = "pr",
    RepositoryId = "repo",
    RuleId = "rule",
    RunId = "run",
    RunTriggerId = "rt",
    ScheduleId = "sch",
    SigningKeyId = "gpg",
    SshKeyId = "sshkey",
    StateVersionId = "sv",
    StepId = "step",
    TeamId = "team",
    TokenId = "at",
    UserId = "user",
    VariableId = "var",
    VariableSetId = "varset",
    WorkflowId = "wf",
    WorkspaceId = "ws",
}

/// In HCP Terraform, a connection and its token are separate objects. Here they are one object with two ids.
impl ConnectionId {
    pub fn token(self) -> ConnectionTokenId {
        self.0.into()
    }
}

impl ConnectionTokenId {
    pub fn connection(self) -> ConnectionId {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_id_of_another_kind_is_refused() {
        assert!(WorkspaceId::generate().to_string().parse::<RunId>().is_err());
        assert!("run-zzzzzzzzzzzzzzzzzzzzzz".parse::<RunId>().is_err(), "more than 128 bits");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ids_survive_printing(bits in prop_oneof![0..100u128, any::<u128>()]) {
            let id = RunId::from(Uuid::from_u128(bits));
            prop_assert_eq!(id.to_string().parse::<RunId>().unwrap(), id);
        }
    }
}
