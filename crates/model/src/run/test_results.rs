//! The results of an engine's `test` command.

use serde::{Deserialize, Serialize};

/// A run reports at most this many results.
pub const MAX_TEST_RESULTS: usize = 5000;

crate::text_enum! {
    pub enum TestStatus {
        Pass = "pass",
        /// An assertion does not hold.
        Fail = "fail",
        /// The test could not be carried out.
        Error = "error",
        Skip = "skip",
        /// The test has not ended, as when its run was canceled.
        Pending = "pending",
    }
}

/// The result of one `run` block. The aliases are the names in the engines' `test_run` events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestResult {
    #[serde(alias = "path")]
    pub file: String,
    #[serde(alias = "run")]
    pub name: String,
    #[serde(default = "pending")]
    pub status: TestStatus,
}

fn pending() -> TestStatus {
    TestStatus::Pending
}
