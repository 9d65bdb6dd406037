//! Fuzz targets for Furrow's parsers. Each checks properties that must hold for any input, and panics if one does not.

mod addresses;
mod archives;
mod code;
#[cfg(test)]
mod mutation;
mod plans;
mod repositories;
mod states;
mod support;
mod texts;
mod webhooks;
mod workflows;

use std::env;
use std::sync::LazyLock;

pub struct Target {
    pub name: &'static str,
    /// Returns whether a parser accepted the input.
    pub check: fn(&[u8]) -> bool,
    seeds: &'static str,
}

macro_rules! targets {
    ($($name:ident),*) => {
        &[$(Target {
            name: stringify!($name),
            check: $name::check,
            seeds: include_str!(concat!("../seeds/", stringify!($name), ".txt")),
        }),*]
    };
}

pub const TARGETS: &[Target] =
    targets![addresses, archives, code, plans, repositories, states, texts, webhooks, workflows];

impl Target {
    pub fn seeds(&self) -> impl Iterator<Item = &'static [u8]> + use<> {
        self.seeds.split("=====\n").map(str::as_bytes)
    }
}

const MAX_STRETCHED_BYTES: usize = 1 << 20;

/// Repeats the text between `«` and `»`, and replaces `§` in it with a counter. Mutation alone never makes an input
/// deep or long.
pub fn stretch(input: &[u8], times: usize) -> Vec<u8> {
    let Ok(text) = str::from_utf8(input) else { return input.to_vec() };
    let parts = text.split('«').map(|part| part.split_once('»').unwrap_or(("", part)));
    let repeated: usize = parts.clone().map(|(inner, _)| inner.len()).sum();
    let times = times.min(MAX_STRETCHED_BYTES / repeated.max(1));
    let mut whole = String::new();
    for (inner, rest) in parts {
        whole.extend((0..times).map(|count| inner.replace('§', &count.to_string())));
        whole.push_str(rest);
    }
    whole.into()
}

/// Passes the input to the target that `FURROW_FUZZ_TARGET` names.
pub fn run(input: &[u8]) {
    static CHOSEN: LazyLock<(&Target, usize)> = LazyLock::new(|| {
        let name = env::var("FURROW_FUZZ_TARGET").unwrap_or_default();
        let target = TARGETS.iter().find(|it| it.name == name).expect("FURROW_FUZZ_TARGET must name a target");
        let times = env::var("FURROW_FUZZ_REPEAT").map_or(Ok(1), |times| times.parse());
        (target, times.expect("FURROW_FUZZ_REPEAT must be a number"))
    });
    (CHOSEN.0.check)(&stretch(input, CHOSEN.1));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_parts_are_repeated() {
        assert_eq!(stretch("a«[»b«§,»".as_bytes(), 3), b"a[[[b0,1,2,");
    }

    /// Seeds must be valid, or the fuzzer would never get past the parser's first checks.
    #[test]
    fn every_seed_is_accepted_and_passes_its_checks_when_stretched() {
        for target in TARGETS {
            for seed in target.seeds() {
                assert!((target.check)(&stretch(seed, 1)), "{}: {}", target.name, String::from_utf8_lossy(seed));
                (target.check)(&stretch(seed, 40));
            }
        }
    }
}
