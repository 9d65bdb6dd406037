//! A short, seeded run of every target on mutated seeds. Unlike libFuzzer, it needs no special build.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{TARGETS, stretch};

/// Texts that mean something to at least one parser.
const TOKENS: [&str; 24] = [
    "\"",
    "\\",
    "\n",
    "\r\n",
    "\0",
    " ",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "=",
    "${",
    "../",
    "/",
    "*",
    "&a ",
    "null",
    "-1",
    "99999999999999999999",
    "é",
    "\u{feff}",
    "\u{202e}",
];

/// Inserts a token, removes some bytes, or copies some to another place.
fn mutate(input: &mut Vec<u8>, (kind, place, source, length): (u8, Index, Index, usize)) {
    let (at, from) = (place.index(input.len() + 1), source.index(input.len() + 1));
    let (removed, added) = match kind {
        0 => (0, source.get(&TOKENS).as_bytes().to_vec()),
        1 => (length.min(input.len() - at), Vec::new()),
        _ => (0, input[from..].iter().copied().take(4 * length).collect()),
    };
    input.splice(at..at + removed, added);
}

#[test]
fn no_mutated_seed_breaks_a_property() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (cases, seed) = (setting("FURROW_FUZZ_CASES", 1000), setting("FURROW_FUZZ_SEED", 1));
    for target in TARGETS {
        let seeds = Vec::from_iter(target.seeds().map(|seed| stretch(seed, 2)));
        let edits = prop::collection::vec((0..3u8, any::<Index>(), any::<Index>(), 1..12usize), 1..4);
        let inputs = (prop::sample::select(seeds), edits).prop_map(|(mut input, edits)| {
            edits.into_iter().for_each(|edit| mutate(&mut input, edit));
            String::from_utf8_lossy(&input).into_owned()
        });
        let config =
            Config { cases, rng_seed: RngSeed::Fixed(seed.into()), failure_persistence: None, ..Config::default() };
        let checked = TestRunner::new(config).run(&inputs, |input| {
            (target.check)(input.as_bytes());
            Ok(())
        });
        checked.unwrap_or_else(|failure| panic!("{}: {failure}", target.name));
    }
}
