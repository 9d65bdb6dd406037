//! Fuzzes the parsers for HCL, variable files, settings files and schedules. The input's first line names the format.

use furrow_model::Engine;
use furrow_model::automation::cron::CronSchedule;
use furrow_model::code::{atlantis, configuration, hcl};
use furrow_model::modules::Interface;
use furrow_model::state::inventory::Types;
use furrow_model::variables::files::{read_dotenv, read_tfvars, read_tfvars_json};

use crate::support::is_inside;

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    match text.split_once('\n').unwrap_or_default() {
        (name @ ("a.tf" | "a.tf.json"), text) => check_module(name, text),
        ("value", text) => hcl::check_constant(text)
            .inspect_err(|error| assert!(error.line <= text.split('\n').count(), "{error}"))
            .is_ok(),
        ("tfvars", text) => check_tfvars(text),
        ("json", text) => read_tfvars_json(text).is_ok(),
        ("env", text) => check_dotenv(text),
        ("atlantis", text) => check_atlantis(text),
        ("types", text) => Types::read(text).inspect(|it| assert_eq!(it.clone().checked().as_ref(), Ok(it))).is_ok(),
        ("cron", text) => check_schedule(text),
        _ => false,
    }
}

fn check_module(name: &str, text: &str) -> bool {
    let facts = configuration::read(name, text);
    let interface = Interface::read(Engine::Tofu, &[(name.to_owned(), text.to_owned())].into());
    let mut sensitive = interface.inputs.values().filter(|input| input.sensitive);
    assert!(sensitive.all(|input| input.default.as_ref().is_none_or(String::is_empty)));
    assert!(facts.local_sources.iter().all(|source| source.starts_with('.')));
    !facts.is_partial
}

/// Checks that each HCL value parses again, because every run writes its variables back to a file.
fn check_tfvars(text: &str) -> bool {
    let Ok(variables) = read_tfvars(text) else { return false };
    for variable in variables.iter().filter(|it| it.hcl).take(20) {
        let again = read_tfvars(&hcl::assignment(&variable.key, &variable.value));
        let is_too_deep = again.as_ref().is_err_and(|why| why.contains("at most"));
        assert!(is_too_deep || again.is_ok_and(|all| all.len() == 1), "{:?}", variable.value);
    }
    true
}

fn check_dotenv(text: &str) -> bool {
    let Ok(variables) = read_dotenv(text) else { return false };
    let quoted = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
    let written = String::from_iter(variables.iter().map(|it| format!("{}=\"{}\"\n", it.key, quoted(&it.value))));
    assert_eq!(read_dotenv(&written), Ok(variables), "{written}");
    true
}

fn check_atlantis(text: &str) -> bool {
    let Ok(reading) = atlantis::read(text, "infra") else { return false };
    for proposal in reading.proposals {
        assert!(proposal.trigger_patterns.iter().chain([&proposal.folder]).all(|path| is_inside(path)));
    }
    true
}

fn check_schedule(text: &str) -> bool {
    let (expression, zone) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(schedule) = CronSchedule::parse(expression, zone) else { return false };
    let now = "2027-10-31T00:30:00Z".parse().unwrap();
    assert!(schedule.after(now).is_none_or(|next| next > now) && !schedule.describe().is_empty());
    assert_eq!(CronSchedule::parse(&schedule.expression, zone).unwrap().expression, schedule.expression);
    true
}
