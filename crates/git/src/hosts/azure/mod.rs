//! Azure DevOps Services and Server. A connection leads to one organization or collection.

mod addresses;
mod api;
#[cfg(feature = "testing")]
mod fake;
mod webhook;

use super::{ConnectionForm, Edition, Host, Provider, Site};

const SERVICES: &str = "ado_services";

pub(super) static HOST: Host = Host {
    editions: &[
        Edition {
            address_help: "With the organization: https://dev.azure.com/ORGANIZATION.",
            ..Edition::self_hosted(SERVICES, "Azure DevOps Services")
        },
        Edition {
            address_help: "With the collection: https://HOST/tfs/COLLECTION.",
            ..Edition::self_hosted("ado_server", "Azure DevOps Server")
        },
    ],
    terrakube_name: "AZURE_DEVOPS",
    form: ConnectionForm::token(
        "A personal access token with Code (read, write and status). For webhooks, its owner may edit subscriptions.",
    ),
    addresses: &addresses::Addresses,
    api: Some(|context| Ok(Box::new(api::Azure::new(context.http, context.site)))),
    webhook: Some(&webhook::WEBHOOK),
    #[cfg(feature = "testing")]
    fakes: &[&fake::Azure],
};

/// Whether the provider is Microsoft's public service, as opposed to a self-hosted server.
fn is_services(provider: Provider) -> bool {
    provider.as_str() == SERVICES
}

/// Returns the organization or collection, which is the last segment of the site's address.
fn organization(site: &Site) -> String {
    site.base_path().pop().unwrap_or_default()
}
