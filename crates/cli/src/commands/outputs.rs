use std::collections::BTreeMap;

use anyhow::{Context, Result};
use furrow_client::Resource;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Session, WorkspaceName, print};

/// An output whose type and value stay raw JSON, so that numbers keep every digit.
#[derive(Serialize, Deserialize)]
struct Output {
    #[serde(skip_serializing)]
    name: String,
    sensitive: bool,
    #[serde(rename(deserialize = "detailed-type", serialize = "type"))]
    detailed_type: Box<RawValue>,
    value: Box<RawValue>,
}

pub(super) async fn run(session: &Session, workspace: &WorkspaceName, only: Option<String>) -> Result<()> {
    let path = session.route(workspace, "current-state-version-outputs").await?;
    let all: Vec<Resource<Output>> = session.api.list(&path, &[], usize::MAX).await?;
    if let Some(name) = only {
        let listed = all
            .iter()
            .find(|output| output.attributes.name == name)
            .with_context(|| format!("There is no output {name}"))?;
        let value = session.api.get::<Output>(&format!("/state-version-outputs/{}", listed.id)).await?.attributes.value;
        let text = serde_json::from_str::<String>(value.get()).ok().filter(|_| !session.json);
        return print::line(text.as_deref().unwrap_or(value.get()));
    }
    let all = all.iter().map(|output| &output.attributes);
    if session.json {
        return print::json(&all.map(|output| (&output.name, output)).collect::<BTreeMap<_, _>>());
    }
    let shown = |output: &Output| match output.sensitive {
        true => "(sensitive)".to_owned(),
        false => output.value.get().lines().map(str::trim).collect::<Vec<_>>().join(" "),
    };
    print::rows(
        all.map(|output| [output.name.clone(), shown(output)].map(|text| print::cell(&text.into())).into()).collect(),
    )
}
