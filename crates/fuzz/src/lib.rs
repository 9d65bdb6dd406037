//! Fuzz targets for Furrow's parsers. Each checks properties that must hold for any input, and panics if one does not.

mod addresses;
mod archives;
mod code;
mod plans;
mod states;
mod support;
mod webhooks;
mod workflows;

use std::env;
use std::sync::LazyLock;

/// A fuzz target, which returns whether a parser accepted the input.
type Target = fn(&[u8]) -> bool;

const TARGETS: [(&str, Target); 7] = [
    ("addresses", addresses::check),
    ("archives", archives::check),
    ("code", code::check),
    ("plans", plans::check),
    ("states", states::check),
    ("webhooks", webhooks::check),
    ("workflows", workflows::check),
];

const MAX_STRETCHED_BYTES: usize = 1 << 20;

/// Repeats the text between `«` and `»`, and replaces `§` in it with a counter. Mutation alone never makes an input
/// deep or long.
fn stretch(input: &[u8], times: usize) -> Vec<u8> {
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
    static CHOSEN: LazyLock<(Target, usize)> = LazyLock::new(|| {
        let name = env::var("FURROW_FUZZ_TARGET").unwrap_or_default();
        let target = TARGETS.iter().find(|it| it.0 == name).expect("FURROW_FUZZ_TARGET must name a target");
        let times = env::var("FURROW_FUZZ_REPEAT").map_or(Ok(1), |times| times.parse());
        (target.1, times.expect("FURROW_FUZZ_REPEAT must be a number"))
    });
    CHOSEN.0(&stretch(input, CHOSEN.1));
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
        for (name, target) in TARGETS {
            let seeds = std::fs::read_to_string(format!("{}/seeds/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap();
            for seed in seeds.split("=====\n") {
                assert!(target(&stretch(seed.as_bytes(), 1)), "{name}: {seed}");
                target(&stretch(seed.as_bytes(), 40));
            }
        }
    }
}
