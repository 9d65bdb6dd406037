//! AWS, GCP and Azure, whose own libraries exchange the token in a file for credentials.

use std::io;

use furrow_model::identity::Cloud;
use serde_json::json;

use super::{Files, Wiring};

/// `run` names the session in the cloud's own audit log.
pub(super) fn wiring(cloud: &Cloud, files: &Files, token_file: String, run: &str) -> io::Result<Wiring> {
    Ok(match cloud {
        Cloud::Aws { role } => {
            let config = format!(
                "[default]\nrole_arn = {role}\nweb_identity_token_file = {token_file}\nrole_session_name = {run}\n"
            );
            let config = files.write("config", config)?;
            Wiring {
                alone: vec![
                    ("AWS_ROLE_ARN", role.clone()),
                    ("AWS_WEB_IDENTITY_TOKEN_FILE", token_file),
                    ("AWS_ROLE_SESSION_NAME", run.into()),
                ],
                entry: json!({"shared_config_file": config}),
                beside: vec![("AWS_CONFIG_FILE", config)],
                rivals: &["AWS_ACCESS_KEY_ID", "AWS_PROFILE"],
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
            Wiring {
                alone: env.clone(),
                beside: env,
                entry: json!({"credentials": file}),
                rivals: &["GOOGLE_CREDENTIALS", "GOOGLE_OAUTH_ACCESS_TOKEN"],
            }
        }
        _ => {
            let client_file = files.write("client", cloud.role())?;
            let common = [("ARM_USE_OIDC", "true".to_owned()), ("ARM_OIDC_TOKEN_FILE_PATH", token_file.clone())];
            Wiring {
                alone: [&common[..], &[("ARM_CLIENT_ID", cloud.role().to_owned())]].concat(),
                entry: json!({"client_id_file_path": client_file, "oidc_token_file_path": token_file}),
                beside: [&common[..], &[("ARM_CLIENT_ID_FILE_PATH", client_file)]].concat(),
                rivals: &["ARM_CLIENT_SECRET", "ARM_CLIENT_CERTIFICATE_PATH"],
            }
        }
    })
}
