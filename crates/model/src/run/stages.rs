//! Where the time of a plan or an apply has gone.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

crate::text_enum! {
    /// The parts of a job, in the order in which they are shown.
    #[derive(PartialOrd, Ord)]
    pub enum Stage {
        /// Waiting for an executor.
        Queue = "queue",
        /// Fetching the code, the engine and the cloud credentials, and for an apply the saved plan.
        Checkout = "checkout",
        /// Installing modules and providers, and the engine's `init`.
        Init = "init",
        Plan = "plan",
        /// The engine's `show` of the plan.
        Show = "show",
        Apply = "apply",
        Tests = "tests",
        Scripts = "scripts",
        /// Handing the results and the rest of the log to the server.
        Upload = "upload",
    }
}

/// The milliseconds of each stage that a job went through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageTimes(BTreeMap<Stage, u64>);

impl StageTimes {
    pub fn add(&mut self, stage: Stage, time: Duration) {
        let total = self.0.entry(stage).or_default();
        *total = total.saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Stage, u64)> {
        self.0.iter().map(|(&stage, &milliseconds)| (stage, milliseconds))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Formats a stage's time with two or three digits.
pub fn format_milliseconds(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds} ms"),
        1000..60_000 => format!("{}.{} s", milliseconds / 1000, milliseconds % 1000 / 100),
        _ => format!("{} min {} s", milliseconds / 60_000, milliseconds / 1000 % 60),
    }
}

impl std::fmt::Display for StageTimes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = self.iter().map(|(stage, milliseconds)| format!("{stage} {}", format_milliseconds(milliseconds)));
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_add_up_and_are_listed_in_the_order_of_a_job() {
        let mut times: StageTimes = serde_json::from_str(r#"{"upload": 7, "plan": 59000, "init": 1250}"#).unwrap();
        times.add(Stage::Plan, Duration::from_secs(2));
        assert_eq!(times.to_string(), "init 1.2 s, plan 1 min 1 s, upload 7 ms");
    }
}
