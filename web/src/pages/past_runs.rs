//! The past runs on which a policy or a workflow can be tried from its editor.

use furrow_platform::{Error, Page};
use furrow_runs::runs::{self, Run};
use furrow_server::{App, activity};
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;

use crate::extract::Pairs;

const LOOKED_AT: Page = Page { number: 1, size: 40 };

/// Lists those of the organization's latest runs that `suits` accepts.
pub async fn list(
    app: &App,
    organization: &Permitted<Organization>,
    suits: impl Fn(&Permitted<Run>) -> bool,
) -> Result<Vec<Permitted<Run>>, Error> {
    let latest = activity::recent(app, organization.actor(), Some(organization), &[], LOOKED_AT).await?;
    Ok(latest.items.into_iter().filter(suits).collect())
}

/// Finds the run that the form names.
pub async fn chosen(app: &App, organization: &Permitted<Organization>, form: &Pairs) -> Result<Permitted<Run>, Error> {
    let unknown = || Error::invalid("run", "That run no longer exists. Choose another.");
    let run = runs::find(app, organization.actor(), form.text("run").parse().map_err(|_| unknown())?).await;
    run.map_err(|error| if matches!(error, Error::NotFound(_)) { unknown() } else { error })
}
