//! Which clouds a job signs in to, read from HCP Terraform's `TFC_*_PROVIDER_AUTH` variables.

use std::collections::BTreeMap;

use super::lifecycle::StepKind;
use crate::variables::{Category, Variable};

/// One sign-in to a cloud. Each cloud has at most one sign-in without an alias.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// The suffix of the sign-in's variables, which may be empty.
    pub alias: String,
    pub audience: String,
    pub cloud: Cloud,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cloud {
    Aws {
        role: String,
    },
    Gcp {
        provider: String,
        service_account: Option<String>,
    },
    Azure {
        client_id: String,
    },
    Vault(Vault),
    /// No particular cloud. The code gets the token itself.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vault {
    pub address: String,
    pub role: String,
    pub auth_path: String,
    pub namespace: Option<String>,
    /// The CA certificate as PEM, encoded in base64.
    pub encoded_ca: Option<String>,
}

impl Cloud {
    pub fn title(&self) -> &'static str {
        match self {
            Self::Aws { .. } => "AWS",
            Self::Gcp { .. } => "GCP",
            Self::Azure { .. } => "Azure",
            Self::Vault(_) => "Vault",
            Self::Other => "Token",
        }
    }

    /// The role or account that the job assumes.
    pub fn role(&self) -> &str {
        match self {
            Self::Aws { role } | Self::Azure { client_id: role } | Self::Vault(Vault { role, .. }) => role,
            Self::Gcp { provider, service_account } => service_account.as_ref().unwrap_or(provider),
            Self::Other => "",
        }
    }
}

/// The part of a token's subject that names the workspace. A project's name is free text, so it is escaped and cannot
/// pass for further parts of the subject.
pub fn full_workspace(organization: &str, project: &str, workspace: &str) -> String {
    let project = project.replace('%', "%25").replace(':', "%3A");
    format!("organization:{organization}:project:{project}:workspace:{workspace}")
}

pub fn subject(full_workspace: &str, phase: StepKind) -> String {
    format!("{full_workspace}:run_phase:{phase}")
}

struct Settings<'a> {
    env: &'a BTreeMap<&'a str, &'a str>,
    cloud: &'a str,
    /// An underscore and the alias, or empty if there is no alias.
    suffix: &'a str,
    phase: StepKind,
}

impl Settings<'_> {
    fn variable_name(&self, name: &str) -> String {
        format!("TFC_{}_{name}{}", self.cloud, self.suffix)
    }

    /// The value of the first of `names` that is set for this sign-in, or else in the cloud's defaults.
    fn first_set(&self, names: &[&str]) -> Result<Option<String>, String> {
        let shared = names.iter().map(|name| format!("TFC_DEFAULT_{}_{name}", self.cloud));
        let mut keys = names.iter().map(|name| self.variable_name(name)).chain(shared);
        let found = keys.find_map(|key| Some((self.env.get(key.as_str())?.trim(), key)).filter(|it| !it.0.is_empty()));
        match found {
            Some((value, key)) if key.contains("CACERT") => Ok(Some(value.split_whitespace().collect())),
            Some((value, key)) if value.contains(char::is_control) => Err(format!("{key} must be one line.")),
            found => Ok(found.map(|(value, _)| value.to_owned())),
        }
    }

    fn required(&self, names: &[&str]) -> Result<String, String> {
        self.first_set(names)?.ok_or_else(|| {
            let wanted: Vec<_> = names.iter().rev().map(|name| self.variable_name(name)).collect();
            format!(
                "{} is true, so the {} needs {}.",
                self.variable_name("PROVIDER_AUTH"),
                self.phase,
                wanted.join(" or ")
            )
        })
    }

    fn for_phase(&self, name: &str) -> Result<String, String> {
        self.required(&[&format!("{}_{name}", self.phase.as_str().to_uppercase()), &format!("RUN_{name}")])
    }

    fn gcp_provider(&self) -> Result<String, String> {
        if self.first_set(&["WORKLOAD_PROVIDER_NAME"])?.is_some() || self.first_set(&["PROJECT_NUMBER"])?.is_none() {
            return Ok(self.required(&["WORKLOAD_PROVIDER_NAME"])?.trim_start_matches("//iam.googleapis.com/").into());
        }
        let [project, pool, provider] =
            ["PROJECT_NUMBER", "WORKLOAD_POOL_ID", "WORKLOAD_PROVIDER_ID"].map(|name| self.required(&[name]));
        Ok(format!("projects/{}/locations/global/workloadIdentityPools/{}/providers/{}", project?, pool?, provider?))
    }

    fn login(&self) -> Result<Login, String> {
        let (audience, cloud) = match self.cloud {
            "AWS" => ("aws.workload.identity".to_owned(), Cloud::Aws { role: self.for_phase("ROLE_ARN")? }),
            "AZURE" => ("api://AzureADTokenExchange".into(), Cloud::Azure { client_id: self.for_phase("CLIENT_ID")? }),
            "GCP" => {
                let is_direct =
                    self.first_set(&["PRINCIPAL_TYPE"])?.is_some_and(|it| it.eq_ignore_ascii_case("workload_pool"));
                let service_account = (!is_direct).then(|| self.for_phase("SERVICE_ACCOUNT_EMAIL")).transpose()?;
                let provider = self.gcp_provider()?;
                (format!("//iam.googleapis.com/{provider}"), Cloud::Gcp { provider, service_account })
            }
            "VAULT" => {
                let vault = Vault {
                    address: self.required(&["ADDR"])?,
                    role: self.for_phase("ROLE")?,
                    auth_path: self.first_set(&["AUTH_PATH"])?.as_deref().unwrap_or("jwt").trim_matches('/').to_owned(),
                    namespace: self.first_set(&["NAMESPACE"])?,
                    encoded_ca: self.first_set(&["ENCODED_CACERT"])?,
                };
                ("vault.workload.identity".into(), Cloud::Vault(vault))
            }
            _ => {
                let switch = self.variable_name("PROVIDER_AUTH");
                return Err(format!(
                    "Furrow knows AWS, GCP, AZURE and VAULT, but not {switch}. \
                     Remove it, and set TFC_WORKLOAD_IDENTITY_AUDIENCE to get a token to use yourself."
                ));
            }
        };
        let audience = self.first_set(&["WORKLOAD_IDENTITY_AUDIENCE"])?.unwrap_or(audience);
        Ok(Login { alias: alias(self.suffix), audience, cloud })
    }
}

fn is_suffix(text: &str) -> bool {
    text.is_empty() || text.len() > 1 && text.starts_with('_')
}

fn alias(suffix: &str) -> String {
    suffix.strip_prefix('_').unwrap_or_default().to_owned()
}

pub fn logins_of(variables: &[Variable], phase: StepKind) -> Result<Vec<Login>, String> {
    let env = variables.iter().filter(|variable| variable.category == Category::Env);
    logins(&env.map(|variable| (variable.key.as_str(), variable.value.as_str())).collect(), phase)
}

/// Refuses the variables with which HCP Terraform fetches a cloud's credentials from Vault. A job that ignored them
/// would use whatever other credentials it finds.
fn refuse_vault_backed(env: &BTreeMap<&str, &str>) -> Result<(), String> {
    let is_off = |value: &str| matches!(value.trim().to_lowercase().as_str(), "" | "false" | "0");
    let set = env.iter().filter(|(key, value)| key.starts_with("TFC_VAULT_BACKED_") && !is_off(value));
    let keys: Vec<_> = set.map(|(key, _)| *key).collect();
    if keys.is_empty() {
        return Ok(());
    }
    Err(format!(
        "Furrow does not fetch cloud credentials from Vault, so it cannot honour {}. Remove them. Then sign in to the \
         cloud directly, as with TFC_AWS_PROVIDER_AUTH, or read its credentials with the Vault provider.",
        keys.join(", ")
    ))
}

/// The sign-ins that `env` asks for. An error names the invalid variable, but never its value.
pub fn logins(env: &BTreeMap<&str, &str>, phase: StepKind) -> Result<Vec<Login>, String> {
    refuse_vault_backed(env)?;
    let mut logins = Vec::new();
    for (key, value) in env {
        let Some(rest) = key.strip_prefix("TFC_").filter(|rest| !rest.starts_with("DEFAULT_")) else { continue };
        if let Some(suffix) = rest.strip_prefix("WORKLOAD_IDENTITY_AUDIENCE").filter(|suffix| is_suffix(suffix)) {
            let login = Login { alias: alias(suffix), audience: value.trim().to_owned(), cloud: Cloud::Other };
            logins.extend(Some(login).filter(|login| !login.audience.is_empty()));
        } else if let Some((cloud, suffix)) = rest.split_once("_PROVIDER_AUTH").filter(|(_, suffix)| is_suffix(suffix))
        {
            match value.trim().to_lowercase().as_str() {
                "true" | "1" => logins.push(Settings { env, cloud, suffix, phase }.login()?),
                "false" | "0" | "" => {}
                _ => return Err(format!("{key} must be true or false.")),
            }
        }
    }
    Ok(logins)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(phase: StepKind, env: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let describe = |login: Login| format!("{}|{}|{}", login.alias, login.cloud.role(), login.audience);
        Ok(logins(&env.iter().copied().collect(), phase)?.into_iter().map(describe).collect())
    }

    #[test]
    fn the_most_specific_variable_wins_for_a_phase_and_for_an_alias() {
        let env = [
            ("TFC_AWS_PROVIDER_AUTH", " True\r\n"),
            ("TFC_AWS_RUN_ROLE_ARN", "writer\r\n"),
            ("TFC_AWS_PLAN_ROLE_ARN", "reader"),
            ("TFC_AWS_PROVIDER_AUTH_eu", "true"),
            ("TFC_AWS_WORKLOAD_IDENTITY_AUDIENCE_eu", "europe"),
            ("TFC_DEFAULT_AWS_RUN_ROLE_ARN", "shared"),
            ("TFC_AZURE_PROVIDER_AUTH", "false"),
        ];
        assert_eq!(read(StepKind::Plan, &env).unwrap(), ["|reader|aws.workload.identity", "eu|shared|europe"]);
        assert_eq!(read(StepKind::Apply, &env).unwrap()[0], "|writer|aws.workload.identity");
    }

    #[test]
    fn gcp_takes_its_provider_whole_or_in_parts() {
        let name = "projects/1/locations/global/workloadIdentityPools/pool/providers/furrow";
        let common = [("TFC_GCP_PROVIDER_AUTH", "true"), ("TFC_GCP_RUN_SERVICE_ACCOUNT_EMAIL", "robot")];
        let parts = [
            ("TFC_GCP_PROJECT_NUMBER", "1"),
            ("TFC_GCP_WORKLOAD_POOL_ID", "pool"),
            ("TFC_GCP_WORKLOAD_PROVIDER_ID", "furrow"),
        ];
        for provider in [&parts[..], &[("TFC_GCP_WORKLOAD_PROVIDER_NAME", name)]] {
            let found = read(StepKind::Plan, &[&common, provider].concat()).unwrap();
            assert_eq!(found, [format!("|robot|//iam.googleapis.com/{name}")]);
        }
    }

    #[test]
    fn a_mistake_names_its_variable() {
        for (env, words) in [
            (&[("TFC_AWS_PROVIDER_AUTH", "yes please")][..], "TFC_AWS_PROVIDER_AUTH must be true or false"),
            (&[("TFC_AWS_PROVIDER_AUTH_X", "true")], "needs TFC_AWS_RUN_ROLE_ARN_X or TFC_AWS_APPLY_ROLE_ARN_X"),
            (
                &[("TFC_AWS_PROVIDER_AUTH", "1"), ("TFC_AWS_RUN_ROLE_ARN", "a\nb")],
                "TFC_AWS_RUN_ROLE_ARN must be one line",
            ),
            (&[("TFC_VAULT_PROVIDER_AUTH", "true")], "needs TFC_VAULT_ADDR"),
            (&[("TFC_VAULT_BACKED_AWS_AUTH", "true")], "cannot honour TFC_VAULT_BACKED_AWS_AUTH"),
            (&[("TFC_HCP_PROVIDER_AUTH", "true")], "but not TFC_HCP_PROVIDER_AUTH"),
        ] {
            assert!(read(StepKind::Apply, env).unwrap_err().contains(words), "{words}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_project_name_cannot_forge_a_subject(one in "[:%3A]{0,4}", other in "[:%3A]{0,4}") {
            let [first, second] = [&one, &other].map(|name| subject(&full_workspace("acme", name, "app"), StepKind::Plan));
            prop_assert_eq!(first.split(':').count(), 8);
            prop_assert_eq!(first == second, one == other);
        }
    }
}
