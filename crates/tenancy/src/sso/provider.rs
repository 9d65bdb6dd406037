//! Talking to the identity provider: OpenID Connect's code flow, with PKCE.

use std::time::Duration;

use furrow_platform::{Error, Result};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::SsoSettings;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// The values that tie the provider's response to the browser that started the sign-in.
#[derive(Serialize, Deserialize)]
pub(super) struct Secrets {
    pub state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

pub(super) struct Provider<'a> {
    settings: &'a SsoSettings,
    http: reqwest::Client,
    client: Client,
}

fn failed<E: std::error::Error>(step: &str) -> impl FnOnce(E) -> Error {
    move |error| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let causes: Vec<_> = causes.map(|cause| cause.to_string().chars().take(300).collect::<String>()).collect();
        Error::Unavailable(format!(
            "Single sign-on failed while {step}: {}. Tell a site administrator.",
            causes.join(": ")
        ))
    }
}

async fn send(http: reqwest::Client, request: HttpRequest) -> reqwest::Result<HttpResponse> {
    let answer = http.execute(request.try_into()?).await?;
    let mut response = HttpResponse::default();
    (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
    *response.body_mut() = answer.bytes().await?.into();
    Ok(response)
}

impl<'a> Provider<'a> {
    /// Fetches the provider's configuration and keys. This happens at each sign-in, so new keys take effect at once.
    pub(super) async fn discover(settings: &'a SsoSettings, callback: String) -> Result<Self> {
        let http =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(15));
        let http = http.build().map_err(failed("preparing"))?;
        let issuer = IssuerUrl::new(settings.issuer.clone()).map_err(failed("reading --oidc-issuer"))?;
        let metadata = CoreProviderMetadata::discover_async(issuer, &|request| send(http.clone(), request)).await;
        let metadata = metadata.map_err(failed("reading the provider's configuration"))?;
        let takes_basic = metadata
            .token_endpoint_auth_methods_supported()
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let (id, secret) =
            (ClientId::new(settings.client_id.clone()), settings.client_secret.clone().map(ClientSecret::new));
        let client = CoreClient::from_provider_metadata(metadata, id, secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(RedirectUrl::new(callback).map_err(failed("reading --public-url"))?);
        Ok(Self { settings, http, client })
    }

    /// Returns the URL to send the browser to, and the secrets for checking the provider's response.
    pub(super) fn authorization_url(&self) -> (String, Secrets) {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request = self.client.authorize_url(
            CoreAuthenticationFlow::AuthorizationCode,
            CsrfToken::new_random,
            Nonce::new_random,
        );
        let scopes = self.settings.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new);
        let (url, state, nonce) = request.add_scopes(scopes).set_pkce_challenge(challenge).url();
        (url.into(), Secrets { state: state.into_secret(), nonce, verifier })
    }

    /// Exchanges the code for the user's claims, and checks the ID token's signature, audience, expiry and nonce.
    pub(super) async fn claims(&self, code: &str, secrets: Secrets) -> Result<Value> {
        let request = self
            .client
            .exchange_code(AuthorizationCode::new(code.into()))
            .map_err(failed("finding the token endpoint"))?;
        let http = |request| send(self.http.clone(), request);
        let answer = request
            .set_pkce_verifier(secrets.verifier)
            .request_async(&http)
            .await
            .map_err(failed("redeeming the code"))?;
        let token =
            answer.id_token().ok_or_else(|| Error::Unavailable("The identity provider sent no ID token.".into()))?;
        token.claims(&self.client.id_token_verifier(), &secrets.nonce).map_err(failed("checking the ID token"))?;
        let claims = jsonwebtoken::dangerous::insecure_decode_claims(token.to_string());
        let claims: Value = claims.map_err(failed("reading the ID token"))?;

        // Some providers keep the ID token small, and give the other claims only at the user info endpoint.
        let is_whole = self.settings.groups_in(&claims).is_some() && claims.get("email").is_some();
        let Some(url) = self.client.user_info_url().filter(|_| !is_whole) else { return Ok(claims) };
        let request = self.http.get(url.url().clone()).bearer_auth(answer.access_token().secret());
        let more = async { request.send().await?.error_for_status()?.json::<serde_json::Map<_, _>>().await };
        let mut more = more.await.map_err(failed("reading the user's details"))?;
        if more.get("sub") != claims.get("sub") {
            return Err(Error::Unavailable(
                "The identity provider described another user than its token names.".into(),
            ));
        }
        if claims.get("email").is_some_and(|email| Some(email) != more.get("email")) {
            more.remove("email_verified");
        }
        more.extend(claims.as_object().cloned().unwrap_or_default());
        Ok(more.into())
    }
}
