//! Measures the stages of a job.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use furrow_model::run::stages::{Stage, StageTimes};

pub(crate) struct Stopwatch {
    current: Cell<(Stage, Instant)>,
    times: RefCell<StageTimes>,
}

impl Stopwatch {
    pub fn start(stage: Stage) -> Self {
        Self { current: Cell::new((stage, Instant::now())), times: RefCell::default() }
    }

    /// Counts the time from now on for `stage`. Returns the stage that it was counted for until now.
    pub fn enter(&self, stage: Stage) -> Stage {
        let (previous, began) = self.current.replace((stage, Instant::now()));
        self.times.borrow_mut().add(previous, began.elapsed());
        previous
    }

    pub fn times(&self) -> StageTimes {
        self.enter(self.current.get().0);
        self.times.borrow().clone()
    }
}
