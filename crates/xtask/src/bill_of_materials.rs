//! Lists the crates in a program as a software bill of materials, in CycloneDX's JSON.

use anyhow::Result;
use serde_json::{Value, json};

use crate::dependencies::{linked, text};

fn component(package: &Value) -> Value {
    let (name, version) = (text(&package["name"]), text(&package["version"]));
    let purl = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
    // Older crates separate the licences to choose from with a slash, which is not SPDX.
    let licences = package["license"].as_str().map(|it| json!({"expression": it.replace('/', " OR ")}));
    json!({"type": "library", "name": name, "version": version, "purl": purl, "licenses": Vec::from_iter(licences)})
}

pub fn render(metadata: &Value, program: &str) -> Result<String> {
    let application = json!({"type": "application", "name": program, "version": env!("CARGO_PKG_VERSION")});
    let components = Vec::from_iter(linked(metadata, program)?.into_iter().map(component));
    let bill = json!({
        "bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1,
        "metadata": {"component": application}, "components": components,
    });
    Ok(format!("{bill:#}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_gets_a_package_url_and_an_spdx_expression() {
        let listed = component(&json!({"name": "zstd-sys", "version": "2.0.1+zstd.1.5", "license": "MIT/Apache-2.0"}));
        assert_eq!(listed["purl"], "pkg:cargo/zstd-sys@2.0.1%2Bzstd.1.5");
        assert_eq!(listed["licenses"], json!([{"expression": "MIT OR Apache-2.0"}]));
    }
}
