//! Creating a workspace that runs one of the registry's modules.

use furrow_model::Engine;
use furrow_model::ids::ProjectId;
use furrow_model::modules::{Call, ExposedOutput, GENERIC_HOST};
use furrow_model::variables::{Category, Variable};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::{self, Changes, Workspace};
use furrow_tenancy::{organizations, variables};

use super::{Module, versions};

pub struct ProvisionRequest {
    pub version: String,
    pub name: String,
    pub project: ProjectId,
    pub engine: Engine,
    /// Input names with their values. An input's declaration decides whether its value is HCL and whether it is
    /// sensitive.
    pub values: Vec<(String, String)>,
}

/// Creates a workspace that is pinned to the module's version and exposes all of its outputs.
pub async fn provision(
    app: &Runs,
    module: &Permitted<Module>,
    order: ProvisionRequest,
) -> Result<Permitted<Workspace>> {
    let organization = organizations::find(app, module.actor(), &module.organization).await?;
    organization.require_somewhere(Action::CreateWorkspace)?;
    let interface = versions::interface(app, module, &order.version).await?;
    if let Some((name, _)) = order.values.iter().find(|(name, _)| !interface.inputs.contains_key(name)) {
        return Err(Error::invalid("values", format!("Nothing was created. {name}: The module has no such input.")));
    }
    let mut given = Vec::new();
    for (key, input) in &interface.inputs {
        let refusal = |why: &str| Error::invalid("values", format!("Nothing was created. {key}: {why}"));
        match order.values.iter().find(|(name, value)| name == key && !value.trim().is_empty()) {
            None if input.default.is_none() => return Err(refusal("The module requires a value.")),
            None => {}
            Some((_, value)) => {
                let value = input.fit(value).map_err(refusal)?;
                let (key, hcl, sensitive) = (key.clone(), input.needs_hcl(), input.sensitive);
                let variable = Variable { key, value, category: Category::Terraform, hcl, sensitive };
                given.push(variable.check().map(|()| variable).map_err(|(_, why)| refusal(&why))?);
            }
        }
    }
    if !given.is_empty() {
        module.actor().require(Scope::project(organization.id, order.project), Action::WriteVariables)?;
    }
    // A root module cannot have ephemeral outputs.
    let outputs = interface.outputs.into_iter().filter(|(_, output)| !output.ephemeral);
    let outputs = outputs.map(|(name, output)| ExposedOutput { name, sensitive: output.sensitive });
    let call = Call {
        // The generic host keeps the source valid if the server's address changes.
        source: format!("{GENERIC_HOST}/{}", module.address()),
        version: module.version(&order.version)?.version.clone(),
        outputs: outputs.collect(),
        ..Call::default()
    };
    let changes = Changes {
        name: Some(order.name),
        project: Some(order.project),
        engine: Some(order.engine),
        module: Some(Some(call)),
        ..Changes::default()
    };
    let workspace = workspaces::create(app, &organization, changes).await?;
    if !given.is_empty() {
        variables::save_all(app, &workspace, given).await?;
    }
    Ok(workspace)
}
