//! The errors, options, directories and lease that every other part of the executor uses.

pub(crate) mod bundle;
pub(crate) mod cache;
pub(crate) mod dirs;
pub(crate) mod disk;
pub(crate) mod error;
pub(crate) mod lease;
pub(crate) mod options;
pub(crate) mod private_dir;
pub(crate) mod programs;
pub(crate) mod stopwatch;
pub(crate) mod workflow;

#[cfg(test)]
pub(crate) fn seeded_proptest_config() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
