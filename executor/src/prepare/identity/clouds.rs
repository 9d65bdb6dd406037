//! Workload identity for AWS, GCP and Azure. Their SDKs read the token from a file and exchange it for credentials.

use std::io;

use furrow_model::run::identity::Cloud;
use serde_json::json;

use super::{CredentialFiles, ProviderSettings};

/// Builds the settings for one cloud. `run` becomes the session name that the cloud's audit log shows.
pub(super) fn provider_settings(
    cloud: &Cloud,
    files: &CredentialFiles,
    token_file: String,
    run: &str,
) -> io::Result<ProviderSettings> {
    Ok(match cloud {
        Cloud::Aws { role } => {
            let config = format!(
                "[default]\nrole_arn = {role}\nweb_identity_token_file = {token_file}\nrole_session_name = {run}\n"
            );
            let config = files.write("config", config)?;
            ProviderSettings {
                sole_env: vec![
                    ("AWS_ROLE_ARN", role.clone()),
                    ("AWS_WEB_IDENTITY_TOKEN_FILE", token_file),
                    ("AWS_ROLE_SESSION_NAME", run.into()),
                ],
                entry: json!({"shared_config_file": config}),
                shared_env: vec![("AWS_CONFIG_FILE", config)],
                conflicting_variables: &["AWS_ACCESS_KEY_ID", "AWS_PROFILE"],
            }
        }
        Cloud::Gcp { provider, service_account } => {
            let mut account = json!({
                "type": "external_account",
                "audience": format!("//iam.googleapis.com/{provider}"),
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                "token_url": "https://sts.googleapis.com/v1/token",
                "credential_source": {"file": token_file},
            });
            if let Some(email) = service_account {
                let url = format!(
                    "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{email}:generateAccessToken"
                );
                account["service_account_impersonation_url"] = url.into();
            }
            let file = files.write("json", account.to_string())?;
            let env = vec![("GOOGLE_APPLICATION_CREDENTIALS", file.clone())];
            ProviderSettings {
                sole_env: env.clone(),
                shared_env: env,
                entry: json!({"credentials": file}),
                conflicting_variables: &["GOOGLE_CREDENTIALS", "GOOGLE_OAUTH_ACCESS_TOKEN"],
            }
        }
        _ => {
            let client_file = files.write("client", cloud.role())?;
            let common = [("ARM_USE_OIDC", "true".to_owned()), ("ARM_OIDC_TOKEN_FILE_PATH", token_file.clone())];
            ProviderSettings {
                sole_env: [&common[..], &[("ARM_CLIENT_ID", cloud.role().to_owned())]].concat(),
                entry: json!({"client_id_file_path": client_file, "oidc_token_file_path": token_file}),
                shared_env: [&common[..], &[("ARM_CLIENT_ID_FILE_PATH", client_file)]].concat(),
                conflicting_variables: &["ARM_CLIENT_SECRET", "ARM_CLIENT_CERTIFICATE_PATH"],
            }
        }
    })
}
