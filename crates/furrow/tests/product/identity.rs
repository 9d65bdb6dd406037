//! The tokens with which jobs identify themselves to clouds and to Vault.

use base64::prelude::*;
use openidconnect::core::{CoreIdToken, CoreIdTokenVerifier, CoreJsonWebKeySet};
use openidconnect::{ClientId, IssuerUrl, Nonce};

use crate::support::*;

async fn published(server: &Server) -> CoreJsonWebKeySet {
    let discovery = server.page("/.well-known/openid-configuration").await.json();
    assert_eq!(discovery["issuer"], server.url);
    let keys = server.page(discovery["jwks_uri"].as_str().unwrap()).await.text;
    assert_lacks(&keys, "\"d\"");
    serde_json::from_str(&keys).unwrap()
}

/// Verifies the token with a different library and RSA implementation from those that signed it.
fn verify(server: &Server, keys: &CoreJsonWebKeySet, token: &str, audience: &str) -> Result<Value, String> {
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap();
    let issued = std::time::UNIX_EPOCH + std::time::Duration::from_secs(claims["iat"].as_u64().unwrap());
    let verifier = CoreIdTokenVerifier::new_public_client(
        ClientId::new(audience.into()),
        IssuerUrl::new(server.url.clone()).unwrap(),
        keys.clone(),
    );
    let token: CoreIdToken = token.parse().unwrap();
    token
        .claims(&verifier.set_time_fn(|| issued.into()), |_: Option<&Nonce>| Ok(()))
        .map_err(|error| format!("{error:?}"))?;
    Ok(claims)
}

/// Code that runs `tell.sh` in its plan and again in its apply.
const TELLS: &str = r#"
data "external" "plan" { program = ["sh", "-c", "./tell.sh >&2; echo {}"] }
resource "terraform_data" "apply" {
  provisioner "local-exec" { command = "./tell.sh apply" }
}
"#;

#[tokio::test]
async fn each_phase_gets_its_own_role_and_a_token_that_is_renewed_and_never_logged() {
    let (server, mailbox) = (Server::with(&[("FURROW_IDENTITY_TOKEN_LIFETIME", "4s")]).await, Mailbox::open());
    let script = format!(
        "#!/bin/sh\nexport FIRST=$(cat $AWS_WEB_IDENTITY_TOKEN_FILE)\n{}\n[ -z \"$1\" ] && exit\n\
         while [ $FIRST = $(cat $AWS_WEB_IDENTITY_TOKEN_FILE) ]; do sleep 0.1; done\n{}\necho first $FIRST then $(cat $AWS_WEB_IDENTITY_TOKEN_FILE)\n",
        mailbox.send("$AWS_ROLE_ARN $FIRST $TFC_WORKLOAD_IDENTITY_TOKEN"),
        mailbox.send("$(cat $AWS_WEB_IDENTITY_TOKEN_FILE)"),
    );
    let workspace =
        server.workspace("app", &server.repo("infra", &[("main.tf", TELLS), ("tell.sh", &script)]), json!({})).await;
    workspace
        .set_env(&[
            ("TFC_AWS_PROVIDER_AUTH", "true"),
            ("TFC_AWS_PLAN_ROLE_ARN", "reader"),
            ("TFC_WORKLOAD_IDENTITY_AUDIENCE", "mine"),
        ])
        .await;
    let preview = server.list(&workspace.path("/workload-identities")).await;
    assert_has(preview[1]["attributes"]["error"].as_str().unwrap(), "TFC_AWS_RUN_ROLE_ARN or TFC_AWS_APPLY_ROLE_ARN");
    workspace.set_env(&[("TFC_AWS_RUN_ROLE_ARN", "writer")]).await;

    // A cloud that has kept the list from before a rotation must still know the key.
    let cached = published(&server).await;
    let run = workspace.plan().await;
    server.post("/admin/oidc-settings/actions/rotate-key").await.json();
    run.act("apply").await.json();
    let run = run.reaching("applied").await;

    let subject = |phase| format!("organization:acme:project:Default Project:workspace:app:run_phase:{phase}");
    assert_eq!(preview[0]["attributes"]["subject"], subject("plan"));
    let mut tokens = Vec::new();
    for (number, (phase, role)) in [("plan", "reader"), ("apply", "writer")].into_iter().enumerate() {
        let message = mailbox.message(number).await;
        let [told_role, token, own] = message.split(' ').collect::<Vec<_>>()[..] else { panic!("{message}") };
        let claims = verify(&server, &cached, token, "aws.workload.identity").unwrap();
        assert_eq!((told_role, &claims["sub"]), (role, &json!(subject(phase))));
        assert_eq!(
            ["terraform_run_id", "terraform_workspace_id", "terraform_run_phase"]
                .map(|name| claims[name].as_str().unwrap()),
            [&run.id, &workspace.id, phase]
        );
        assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 4);
        assert!(verify(&server, &cached, own, "mine").is_ok() && verify(&server, &cached, token, "mine").is_err());
        tokens.push(token.to_owned());
    }
    verify(&server, &cached, &mailbox.message(2).await, "aws.workload.identity").unwrap();
    assert_has(&run.log("apply").await, "first *** then ***");
    assert_eq!(server.audit("filter[action]=identity.issue").await[0]["target"], subject("plan"));

    verify(&server, &published(&server).await, &tokens[0], "aws.workload.identity").unwrap();
    server.post("/admin/oidc-settings/actions/trim-key").await.json();
    let known = published(&server).await;
    assert_eq!(
        tokens.iter().map(|token| verify(&server, &known, token, "aws.workload.identity").is_ok()).collect::<Vec<_>>(),
        [false, true]
    );
}

#[tokio::test]
async fn gcp_azure_and_aliases_get_the_files_that_their_providers_read() {
    let server = Server::start().await;
    let code = r#"
        variable "tfc_aws_dynamic_credentials" {
          type = object({ default = object({ shared_config_file = string }), aliases = map(object({ shared_config_file = string })) })
        }
        data "external" "env" {
          program = ["sh", "-c", "printf '{\"gcp\":\"%s\",\"azure\":\"%s\",\"file\":\"%s\",\"aws\":\"%s\"}' $GOOGLE_APPLICATION_CREDENTIALS $ARM_USE_OIDC/$ARM_CLIENT_ID $ARM_OIDC_TOKEN_FILE_PATH $AWS_ROLE_ARN$AWS_CONFIG_FILE"]
        }
        locals {
          env = data.external.env.result
          gcp = jsondecode(file(local.env.gcp))
        }
        output "aws" { value = [file(local.env.aws), file(var.tfc_aws_dynamic_credentials.aliases["eu"].shared_config_file)] }
        output "gcp" { value = local.gcp }
        output "azure" { value = local.env.azure }
        output "tokens" { value = [file(local.gcp.credential_source.file), file(local.env.file)] }
    "#;
    let provider = "projects/1/locations/global/workloadIdentityPools/pool/providers/furrow";
    for engine in ENGINES {
        let workspace = server.project(engine, code, json!({"engine": engine})).await;
        workspace.set_env(&[("TFC_GCP_PROVIDER_AUTH", "true")]).await;
        assert_has(
            &workspace.run(json!({})).await.failure("identity-failed").await,
            "needs TFC_GCP_RUN_SERVICE_ACCOUNT_EMAIL",
        );
        let env = [
            ("TFC_GCP_RUN_SERVICE_ACCOUNT_EMAIL", "robot@example.invalid"),
            ("TFC_GCP_WORKLOAD_PROVIDER_NAME", provider),
            ("TFC_AZURE_PROVIDER_AUTH", "TRUE"),
            ("TFC_AZURE_RUN_CLIENT_ID", " client\r\n"),
            ("ARM_CLIENT_SECRET", "left over"),
            ("TFC_AWS_PROVIDER_AUTH", "true"),
            ("TFC_AWS_RUN_ROLE_ARN", "main"),
            ("TFC_AWS_PROVIDER_AUTH_eu", "true"),
            ("TFC_AWS_RUN_ROLE_ARN_eu", "europe"),
        ];
        workspace.set_env(&env).await;
        assert_has(&workspace.apply().await.log("plan").await, "ARM_CLIENT_SECRET is set too");
        let (outputs, keys) = (workspace.outputs().await, published(&server).await);
        for (number, role) in ["main", "europe"].into_iter().enumerate() {
            assert_has(
                outputs["aws"][number].as_str().unwrap(),
                &format!("[default]\nrole_arn = {role}\nweb_identity_token_file = /"),
            );
        }
        let audience = format!("//iam.googleapis.com/{provider}");
        assert_eq!((&outputs["azure"], &outputs["gcp"]["audience"]), (&json!("true/client"), &json!(audience)));
        assert_has(
            outputs["gcp"]["service_account_impersonation_url"].as_str().unwrap(),
            "/robot@example.invalid:generateAccessToken",
        );
        verify(&server, &keys, outputs["tokens"][0].as_str().unwrap(), &audience).unwrap();
        verify(&server, &keys, outputs["tokens"][1].as_str().unwrap(), "api://AzureADTokenExchange").unwrap();
    }
}

#[tokio::test]
async fn a_real_vault_lets_a_plan_read_and_only_an_apply_write() {
    let vault = Vault::start().await;
    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", vault.mirror.to_str().unwrap())]).await;
    vault.call("POST", "sys/auth/jwt", json!({"type": "jwt"})).await;
    vault.call("POST", "auth/jwt/config", json!({"oidc_discovery_url": server.url, "bound_issuer": server.url})).await;
    vault.call("POST", "sys/mounts/kv", json!({"type": "kv"})).await;
    vault.call("POST", "kv/given", json!({"word": "from vault"})).await;
    for (phase, rights) in [("plan", r#""read""#), ("apply", r#""read", "create", "update""#)] {
        vault
            .call(
                "PUT",
                &format!("sys/policies/acl/{phase}"),
                json!({"policy": format!("path \"kv/*\" {{ capabilities = [{rights}] }}")}),
            )
            .await;
        let role = json!({
            "role_type": "jwt", "user_claim": "terraform_full_workspace", "bound_audiences": ["vault.workload.identity"], "token_policies": [phase],
            "bound_claims_type": "glob", "bound_claims": {"sub": format!("organization:acme:project:*:workspace:app:run_phase:{phase}")},
        });
        vault.call("POST", &format!("auth/jwt/role/{phase}"), role).await;
    }
    let code = r#"
        variable "tfc_vault_dynamic_credentials" {
          type = object({ default = map(string), aliases = map(map(string)) })
        }
        provider "vault" { skip_child_token = true }
        data "vault_generic_secret" "given" { path = "kv/given" }
        resource "vault_generic_secret" "made" {
          path      = "kv/made"
          data_json = jsonencode({ word = upper(data.vault_generic_secret.given.data.word) })
        }
    "#;
    let repo = server.repo("infra", &[("main.tf", code)]);
    let env = [("TFC_VAULT_PROVIDER_AUTH", "true"), ("TFC_VAULT_ADDR", &vault.url), ("TFC_VAULT_RUN_ROLE", "apply")];
    let workspace = server.workspace("app", &repo, json!({"engine": "terraform"})).await;
    workspace.set_env(&env).await;
    let refusal = workspace.run(json!({})).await.failure("identity-failed").await;
    assert!(
        refusal.contains("does not match any associated bound claim") && refusal.contains(":run_phase:plan"),
        "{refusal}"
    );
    workspace.set_env(&[("TFC_VAULT_PLAN_ROLE", "plan")]).await;
    workspace.apply().await;
    assert_eq!(vault.call("GET", "kv/made", json!({})).await["data"]["word"], "FROM VAULT");

    let aliased = r#"provider "vault" {
          skip_child_token = true
          address          = var.tfc_vault_dynamic_credentials.aliases["b"].address
          auth_login_token_file { filename = var.tfc_vault_dynamic_credentials.aliases["b"].token_filename }
        }"#;
    repo.commit(&[(
        "main.tf",
        &code.replace("provider \"vault\" { skip_child_token = true }", aliased).replace("upper", "title"),
    )]);
    workspace
        .set_env(&[
            ("TFC_VAULT_PROVIDER_AUTH_b", "true"),
            ("TFC_DEFAULT_VAULT_ADDR", &vault.url),
            ("TFC_VAULT_PLAN_ROLE_b", "plan"),
            ("TFC_VAULT_APPLY_ROLE_b", "apply"),
        ])
        .await;
    workspace.apply().await;
    assert_eq!(vault.call("GET", "kv/made", json!({})).await["data"]["word"], "From Vault");
    let tokens = vault.call("LIST", "auth/token/accessors", json!({})).await;
    assert_eq!(tokens["data"]["keys"].as_array().unwrap().len(), 1, "only the root token is left");
}
