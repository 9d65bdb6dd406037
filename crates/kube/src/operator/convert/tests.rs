use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::operator::resources::{Workspace, without_nulls};

const OLD: &str = r#"# Ours
apiVersion: app.terraform.io/v1alpha1
kind: Workspace
metadata:
  name: shop
  finalizers: [finalizer.workspace.app.terraform.io]
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: "{}"
spec:
  organization: acme
  secretsMountPath: /tmp/secrets
  terraformVersion: latest
  sshKeyID: deploy
  agentPoolID: apool-1
  module: {source: "git@git.test:v3/acme/p/lib", version: 1.10}
  vcs: {token_id: ot-old, repo_identifier: acme/lib, branch: ""}
  outputs:
    - {key: url, moduleOutputName: address}
  runTriggers: [{sourceableName: network}]
  notifications:
    - {name: mail, type: email, enabled: yes, recipients: [a@example.invalid], users: [user-1]}
  variables:
    - key: sizes
      hcl: true
      value: |
        {
          a = "---"
        }
    - {key: SECRET, sensitive: true, environmentVariable: true, hcl: true}
    - key: zone
      valueFrom: {configMapKeyRef: {name: site, key: zone}}
status: {runID: run-1}
"#;

const OTHER: &str = "# Kept\napiVersion: v1\nkind: Pod\nspec: {defaultMode: 0644}\n";

fn run(file: impl AsRef<[u8]>) -> Result<Converted, Error> {
    let [namespace, token_secret, token_key, variables_secret] = ["prod", "furrow", "token", "files"].map(String::from);
    let oauth_token_id = Some("ot-new".into());
    convert(file.as_ref(), &Conversion { namespace, token_secret, token_key, variables_secret, oauth_token_id })
}

fn read(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

#[test]
fn every_field_is_converted_and_the_module_label_is_kept() {
    let Converted { yaml, notes } = run(OLD).unwrap();
    let wanted = json!({
        "apiVersion": "app.terraform.io/v1alpha2", "kind": "Workspace", "metadata": {"name": "shop"},
        "spec": {
            "name": "prod-shop", "organization": "acme", "token": {"secretKeyRef": {"name": "furrow", "key": "token"}},
            "adopt": true, "runOnChange": true, "applyMethod": "manual", "deletionPolicy": "retain",
            "sshKey": {"name": "deploy"}, "agentPool": {"id": "apool-1"}, "runTriggers": [{"name": "network"}],
            "module": {
                "source": "git@git.test:v3/acme/p/lib", "version": "1.10", "name": "operator",
                "outputs": [{"name": "address", "key": "url", "sensitive": true}],
            },
            "versionControl": {"oAuthTokenID": "ot-new", "repository": "acme/lib", "ingressSubmodules": false},
            "notifications": [{"name": "mail", "type": "email", "enabled": true, "emailAddresses": ["a@example.invalid"]}],
            "terraformVariables": [
                {"name": "sizes", "hcl": true, "value": "{\n  a = \"---\"\n}\n"},
                {"name": "zone", "valueFrom": {"configMapKeyRef": {"name": "site", "key": "zone"}}},
            ],
            "environmentVariables": [
                {"name": "SECRET", "sensitive": true, "valueFrom": {"secretKeyRef": {"name": "files", "key": "SECRET"}}},
            ],
        },
    });
    assert_eq!(read(&yaml), wanted);
    assert_eq!(
        without_nulls(&serde_json::from_value::<Workspace>(wanted.clone()).unwrap()),
        wanted,
        "the resource knows them all"
    );
    for words in [
        "set applyMethod: auto",
        "set deletionPolicy: destroy",
        "both module and vcs",
        "files in /tmp/secrets: SECRET",
        "apool-1",
        "becomes address",
        "emailUsers",
    ] {
        assert!(notes.iter().any(|note| note.starts_with("shop: ") && note.contains(words)), "{words}: {notes:?}");
    }
    let name = |old: String| read(&run(old).unwrap().yaml)["spec"]["name"].take();
    assert_eq!(name(OLD.replace("  name: shop\n", "  name: shop\n  namespace: dev\n")), "dev-shop");
    assert_eq!(name(OLD.replace("spec:\n", "spec:\n  omitNamespacePrefix: true\n")), "shop");
}

#[test]
fn encoding_and_layout_do_not_change_the_result() {
    let (one, file) = (run(OLD).unwrap().yaml, format!("---\n{OLD}--- # Next\n\n---\n{OTHER}...\n---\n{OLD}---"));
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    let wide = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(unit));
    let joined = file.replace("# Ours", "\u{feff}# Ours");
    for saved in
        [file.into_bytes(), joined.into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), windows.into_bytes()]
    {
        assert_eq!(run(saved).unwrap().yaml, format!("{one}---\n{OTHER}---\n{one}"));
    }
    let list = format!("apiVersion: v1\nkind: List\nitems:\n- {}", OLD.replace('\n', "\n  "));
    assert_eq!(run(list).unwrap().yaml, one);
}

#[test]
fn conversion_errors_name_the_field_and_the_line() {
    let without_code = OLD.replace("  module:", "  #").replace("  vcs:", "  #");
    for (file, words) in [
        (format!("{OTHER}---\n{}", OLD.replace("sshKeyID", "sshKey")), ["sshKey", "line 18"]),
        (OLD.replace("configMapKeyRef", "fieldRef"), ["fieldRef", "line 31"]),
        (without_code, ["shop: ", "nothing to run"]),
        (OTHER.into(), ["no Workspace", "v1alpha1"]),
        (String::new(), ["no Workspace", "v1alpha1"]),
    ] {
        let why = run(file).err().unwrap().to_string();
        assert!(words.iter().all(|word| why.contains(word)) && !why.contains("/tmp/secrets"), "{why}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn variable_values_survive_conversion(
        value in "(---|\\.\\.\\.|yes|null|0o?7|1e3|[ \n\r\t#:'\"\\\\{}|>&*é~-]|[a-z]{1,30}){1,8}"
    ) {
        let spec = json!({"organization": "acme", "module": {"source": "a/b/c"}, "variables": [{"key": "a", "value": value}]});
        let old = json!({"apiVersion": "app.terraform.io/v1alpha1", "kind": "Workspace", "metadata": {"name": "a"}, "spec": spec});
        let new = read(&run(format!("{old:#}")).unwrap().yaml);
        prop_assert_eq!(&new["spec"]["terraformVariables"][0]["value"], &json!(value));
    }
}
