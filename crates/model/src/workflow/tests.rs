use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Result<Workflow, Mistake> {
    let owners = (uuid::Uuid::nil().into(), "owners".to_owned());
    Workflow::parse("test", text, &|name| name.eq_ignore_ascii_case("owners").then(|| owners.clone()))
}

fn scripts(workflow: &Workflow) -> Vec<String> {
    workflow.scripts().map(|(_, it)| format!("{}: {}", it.point, it.code.trim())).collect()
}

const TERRAKUBE: &str = r#"
flow:
  - type: "terraformDestroy"
    step: 300
    commands:
      - {runtime: "BASH", priority: 200, after: true, script: "echo gone"}
      - {runtime: "BASH", priority: 100, beforeInit: true, script: "echo lost"}
      - runtime: "BASH"
        priority: 100
        beforeInit: true
        verbose: true
        script: |
          # Not $accessToken.
          echo $workspaceName
  - type: "approval"
    step: 200
    team: "Owners"
  - type: "customScripts"
    step: 100
    inputsEnv: {COUNT: 3}
    commands:
      - {runtime: "BASH", priority: 100, script: "echo first"}
"#;

#[test]
fn terrakubes_destroy_becomes_a_plan_before_its_approval_and_an_apply() {
    let workflow = parse(TERRAKUBE).unwrap();
    let kinds = Vec::from_iter(workflow.steps.iter().map(|step| step.kind));
    assert_eq!(kinds, [Kind::Script, Kind::Plan, Kind::Approval, Kind::Apply]);
    assert!(workflow.destroys && workflow.steps[2].team.is_some() && workflow.steps[0].env["COUNT"] == "3");
    let second = "before init: # Not $accessToken.\necho $workspaceName";
    assert_eq!(scripts(&workflow), ["before init: echo first", second, "after apply: echo gone"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in EXAMPLES.map(|it| it.1).into_iter().chain([TERRAKUBE]) {
        let saved = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"));
        assert_eq!(parse(&saved).unwrap(), parse(text).unwrap());
    }
}

#[test]
fn scripts_take_their_place_from_the_steps_around_them() {
    let steps = ["script, run: a", "Plan, after-init: b, after: c", "script, run: d", "approval", "script, run: e"];
    let steps = steps.iter().chain(&["apply, before: f, on-failure: g", "script, run: h"]);
    let workflow = parse(&steps.fold("steps:".to_owned(), |text, it| format!("{text}\n- {{type: {it}}}"))).unwrap();
    let expected = "before init: a; after init: b; after plan: c; with the plan: d; before apply: e; \
                    before apply: f; on failure: g; after apply: h";
    assert_eq!(scripts(&workflow).join("; "), expected);
    assert_eq!(scripts(&workflow.up_to_the_plan()), ["before init: a", "after init: b"]);
}

#[test]
fn mistakes_are_named_with_their_line() {
    let command = "flow:\n- type: terraformPlan\n  commands:\n  - before: true\n";
    let cases = [
        ("", 1, "`steps`"),
        ("steps:\n- type: plan\n  befor: x", 3, "befor"),
        ("steps:\n- type: plan\n\n- type: aply", 4, "aply"),
        ("steps:\n- type: plan\n name: x", 3, ""),
        ("steps:\n- type: apply", 2, "saved plan"),
        ("steps:\n- type: plan\n- type: destroy", 3, "one plan"),
        ("steps:\n- type: plan\n- type: apply\n- type: apply", 4, "one apply"),
        ("steps:\n- type: approval\n- type: plan", 2, "after the plan"),
        ("steps:\n- type: plan\n- type: approval", 3, "No apply"),
        ("steps:\n- type: plan\n- type: approval\n  team: nobody\n- type: apply", 4, "nobody"),
        ("steps:\n- type: plan\n  env: {HOME: /}", 2, "HOME"),
        (&format!("{command}    runtime: GROOVY\n    script: x"), 5, "Groovy"),
        (&format!("{command}    runtime: BASH\n    script: |\n      a\n      curl ${{accessToken}}"), 8, "accessToken"),
        ("flow:\n- type: terraformPlan\n  commands:\n  - {runtime: BASH, script: x}", 4, "never run"),
        ("flow:\n- type: terraformApply", 2, "saved plan"),
        ("flow:\n- type: disableWorkspace", 2, "disableWorkspace"),
        ("flow:\n- type: scheduleTemplates\n  templates: [{name: x}]", 2, "scheduleTemplates"),
        ("flow:\n- type: terraformPlan\n  importComands: {folder: x}", 2, "importCommands"),
    ];
    for (text, line, word) in cases {
        let found = parse(text).unwrap_err();
        assert!(found.line == line && found.why.contains(word), "{text}\n{found}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

    #[test]
    fn what_is_accepted_has_one_plan_then_approvals_then_one_apply(steps in prop::collection::vec(
        prop::sample::select(&["plan", "plan-destroy", "approval", "apply", "destroy", "script, run: x"][..]), 1..6,
    )) {
        let text = steps.iter().fold("steps:".to_owned(), |text, it| format!("{text}\n- {{type: {it}}}"));
        if let Ok(workflow) = parse(&text) {
            let kinds = workflow.steps.iter().filter(|step| step.kind != Kind::Script).map(|step| step.kind.as_str());
            let order = Vec::from_iter(kinds).join(" ");
            prop_assert!(["", "plan", "plan apply"].contains(&order.replace("approval ", "").as_str()), "{order}");
            prop_assert!(!order.starts_with("approval"));
            prop_assert_eq!(workflow.scripts().count(), steps.iter().filter(|it| it.starts_with("script")).count());
        }
    }
}

#[test]
fn what_yaml_would_misread_is_refused_in_plain_words() {
    for (line, words) in [
        ("after: ! grep -q a b", "drops this `!`"),
        ("after: echo \"fix #12\"", "at this `#`"),
        ("team:", "Name the team"),
        ("type: plan", "given twice"),
        ("after: [a, b]", "must be a text"),
        ("env: {A: }", "has no value"),
    ] {
        let refusal = parse(&format!("steps:\n- type: plan\n  {line}")).unwrap_err();
        assert!(refusal.line == 3 && refusal.why.contains(words), "{line}: {refusal}");
    }
    assert!(parse("steps:\n- type: plan\n  after: echo \"a\" # why\n  before: |\n    ! true # why").is_ok());
}

#[test]
fn yaml_escapes_cannot_add_a_nul_or_a_blank_name() {
    let refusal = parse("steps: [{type: plan}]\non-failure: \"a\\0\"").unwrap_err();
    assert_eq!(refusal.to_string(), "Line 2: A script cannot hold a NUL character.");
    assert_eq!(parse("steps: [{type: plan}]\non-failure:").unwrap().on_failure, None);
    assert_eq!(parse(r#"steps: [{type: plan, name: "\a \e"}]"#).unwrap().steps[0].name, "Plan");
}

#[test]
fn aliases_cannot_make_a_workflow_much_larger_than_its_limit() {
    let with_copies = |count| {
        let copies = String::from_iter((0..count).map(|number| format!(", B{number}: *a")));
        parse(&format!("steps:\n- type: plan\n  env: {{A: &a {}{copies}}}", "a".repeat(50_000)))
    };
    assert_eq!(with_copies(3).unwrap().steps[0].env["B2"].len(), 50_000);
    let refusal = with_copies(9).unwrap_err();
    assert_eq!(refusal.to_string(), "Line 3: This is nested too deeply, or its aliases repeat too much.");
}
