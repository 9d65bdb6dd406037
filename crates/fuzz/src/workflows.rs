//! Fuzzes the parsers for workflows in either dialect, and for the variables that their scripts export.

use furrow_model::ids::TeamId;
use furrow_model::workflow::{Kind, MAX_BYTES, Workflow, read_exports};

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let exports = read_exports(&text).inspect(|all| assert!(all.iter().all(|(key, _)| key != "HOME")));
    let team = (TeamId::generate(), "owners".to_owned());
    match Workflow::parse("fuzzed", &text, &|name| (name == team.1).then(|| team.clone())) {
        Ok(workflow) => check_workflow(&workflow),
        Err(mistake) => {
            assert!((1..=text.split(['\n', '\r']).count() as u64 + 1).contains(&mistake.line), "{mistake}");
            return exports.is_ok();
        }
    }
    true
}

fn check_workflow(workflow: &Workflow) {
    let mut kinds = Vec::from_iter(workflow.steps.iter().map(|step| step.kind).filter(|kind| *kind != Kind::Script));
    kinds.dedup_by(|one, other| one == other && *one == Kind::Approval);
    use Kind::{Apply, Approval, Plan};
    assert!(matches!(kinds[..], [] | [Plan] | [Plan, Apply] | [Plan, Approval, Apply]), "{kinds:?}");
    assert!(workflow.steps.iter().all(|step| !step.name.is_empty()));
    let mut scripts = workflow.scripts().map(|(_, script)| &script.code).chain(&workflow.on_failure);
    assert!(scripts.all(|code| !code.contains('\0')), "neither Postgres nor a shell takes a NUL");

    // The compiled workflow must stay small, because each run stores a copy.
    let stored = serde_json::to_string(workflow).unwrap();
    assert!(stored.len() < 100 * MAX_BYTES, "it has grown to {} bytes", stored.len());
    assert_eq!(&serde_json::from_str::<Workflow>(&stored).unwrap(), workflow);
}
