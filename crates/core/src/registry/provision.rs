//! Creating a workspace that runs one of the registry's modules.

use furrow_model::Engine;
use furrow_model::ids::ProjectId;
use furrow_model::modules::{Call, Exposed, GENERIC_HOST};
use furrow_model::variables::{Category, Variable};

use super::modules::Module;
use super::versions;
use crate::access::{Action, Permitted, Scope};
use crate::workspaces::{self, Changes, Workspace};
use crate::{App, Error, Result, organizations, variables};

pub struct Order {
    pub version: String,
    pub name: String,
    pub project: ProjectId,
    pub engine: Engine,
    /// By the input's name. Its declaration decides whether a value is HCL, and whether it is sensitive.
    pub values: Vec<(String, String)>,
}

/// The workspace is pinned to the version, and exposes all of its outputs.
pub async fn provision(app: &App, module: &Permitted<Module>, order: Order) -> Result<Permitted<Workspace>> {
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
    // A root cannot have one that is ephemeral.
    let outputs = interface.outputs.into_iter().filter(|(_, output)| !output.ephemeral);
    let outputs = outputs.map(|(name, output)| Exposed { name, sensitive: output.sensitive });
    let call = Call {
        // It outlasts a change of the server's address.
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
