//! Who gets an account at their first single sign-on without an invitation.

use crate::SsoSettings;

/// What the identity provider says about someone who has no account yet.
pub(super) struct Newcomer<'a> {
    /// This is empty if the provider sent no address.
    pub email: &'a str,
    pub is_verified: bool,
    pub groups: &'a [String],
}

impl Newcomer<'_> {
    /// Whether the server's flags name one of their groups, or the domain of their verified address.
    pub fn is_listed(&self, settings: &SsoSettings) -> bool {
        let mut groups = settings.allowed_groups.iter().chain(&settings.required_group).chain(&settings.admin_group);
        let domain = self.email.rsplit_once('@').map(|(_, domain)| domain).filter(|_| self.is_verified);
        groups.any(|group| self.groups.contains(group))
            || domain.is_some_and(|domain| settings.allowed_domains.iter().any(|it| it.eq_ignore_ascii_case(domain)))
    }

    /// Returns the refusal message. It tells the user what to ask for, and has the facts that an administrator will
    /// need.
    pub fn refusal(&self) -> String {
        let address = match (self.email, self.is_verified) {
            ("", _) => "The identity provider sent no email address for you".to_owned(),
            (email, false) => {
                format!("The identity provider has not verified your address {email}, so it does not count")
            }
            (email, true) => format!("Your address is {email}"),
        };
        let groups = if self.groups.is_empty() { "none".to_owned() } else { self.groups.join(", ") };
        format!(
            "You have no account here yet. Ask an owner of your organization for an invitation, and open its link. \
             Or ask a site administrator to allow your group (--oidc-allowed-groups) or your email domain \
             (--oidc-allowed-domains). {address}. Your groups: {groups}."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_group_or_the_listed_domain_of_a_verified_address_counts() {
        let settings = SsoSettings {
            allowed_groups: vec!["staff".into()],
            allowed_domains: vec!["corp.example".into()],
            admin_group: Some("admins".into()),
            ..SsoSettings::default()
        };
        for (email, is_verified, group, expected) in [
            ("ann@Corp.Example", true, "other", true),
            ("ann@corp.example", false, "other", false),
            ("ann@sub.corp.example", true, "other", false),
            ("ann@notcorp.example", true, "other", false),
            ("corp.example@other.example", true, "other", false),
            ("corp.example", true, "other", false),
            ("", false, "staff", true),
            ("", false, "admins", true),
            ("", false, "Staff", false),
        ] {
            let newcomer = Newcomer { email, is_verified, groups: &[group.into()] };
            assert_eq!(newcomer.is_listed(&settings), expected, "{email} {group}");
            assert!(!newcomer.is_listed(&SsoSettings::default()), "{email} {group}");
        }
    }
}
