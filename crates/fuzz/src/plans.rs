//! Fuzzes the readers of an engine's plans and events. The input's first two lines are also diffed as JSON values.

use std::borrow::Cow;

use furrow_model::diff::{self, Sign, Value};
use furrow_model::plan::Counts;
use furrow_model::plan::changes::Reader;
use furrow_model::plan::events::Event;
use furrow_model::plan::progress::Tracker;
use furrow_model::plan::review::{self, Filter, Section};
use furrow_model::plan::summary::{self, PlanSummary};
use serde_json::json;

use crate::support::SECRET;

fn mask(text: &str) -> Cow<'_, str> {
    if text.contains(SECRET) { text.replace(SECRET, "***").into() } else { text.into() }
}

pub fn check(input: &[u8]) -> bool {
    Tracker::default().take(input);
    check_event(input) | check_plan(input) | check_diff(input).is_some()
}

fn check_event(input: &[u8]) -> bool {
    let Ok(event) = serde_json::from_slice::<Event>(input) else { return false };
    event.count_into(&mut Counts::default());
    let shown = event.to_terminal_text();
    if let Some(diagnostic) = event.diagnostic {
        assert!(shown.unwrap().contains(&diagnostic.summary));
        assert!(diagnostic.snippet.is_none_or(|snippet| snippet.parts().concat() == snippet.code));
    }
    true
}

fn check_plan(input: &[u8]) -> bool {
    let mut written = Vec::new();
    if review::write(input, &mask, &mut written).is_err() {
        return false;
    }
    assert!(written.len() < 4000 * input.len(), "{} bytes have become {}", input.len(), written.len());
    if let Ok(sensitive) = furrow_model::plan::json::Sensitive::default().find_in(input) {
        let mut redacted = Vec::new();
        sensitive.remove_from(input, &mut redacted).unwrap();
        serde_json::from_slice::<Box<serde_json::value::RawValue>>(&redacted).unwrap();
    }
    let changes = review::read(&written[..], &Filter::default(), 0..usize::MAX).unwrap().changes;
    assert!(changes.is_sorted_by_key(|change| change.section));
    for change in &changes {
        assert!(!change.address.contains(SECRET));
        assert!(change.section != Section::Outputs || !json!(change.rows).to_string().contains(SECRET));
    }
    assert!(!PlanSummary::of_review(&written[..]).unwrap().to_string().contains(char::is_control));
    if let Ok(counts) = Counts::of_plan(input) {
        assert!(counts.add.max(counts.change).max(counts.destroy) as usize <= changes.len());
    }
    let reader = Reader { mask: &mask, hash: &|text| text.len().to_string(), job_dir: "/stage" };
    if let Ok(planned) = reader.read(input, "") {
        assert!(planned.list.iter().all(|change| !change.address.contains(SECRET)));
    }
    let (mut canonical, mut again) = (Vec::new(), Vec::new());
    if summary::write_canonical_plan(input, &mut canonical).is_ok() {
        summary::write_canonical_plan(&canonical[..], &mut again).unwrap();
        assert_eq!(canonical, again);
    }
    true
}

fn check_diff(input: &[u8]) -> Option<()> {
    let (before, after) = str::from_utf8(input).ok()?.split_once('\n')?;
    let attribute = |json| Some(Value::of_json(json)).filter(|value| !matches!(value, Value::Secret(_)));
    let [mut before, mut after] =
        [attribute(before)?, attribute(after)?].map(|it| Value::Map([("a".into(), it)].into()));
    let rows = diff::between(&before, &after);
    assert_eq!(rows.iter().any(|row| row.sign != Sign::Same), before != after, "every difference shows");
    diff::hide_copies(&mut [&mut before, &mut after], &|text| text.contains(SECRET));
    let shown = json!(diff::between(&before, &after)).to_string();
    assert!(!shown.contains(SECRET) && !shown.contains('\u{202e}'), "{shown}");
    Some(())
}
