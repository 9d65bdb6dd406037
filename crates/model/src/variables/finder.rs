//! Finds any of many texts in one pass, and masks them.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Match};

use super::secrets::MASKED;

/// The time to build one automaton grows with the square of its number of texts, so many texts get several.
const TEXTS_PER_AUTOMATON: usize = 2048;

#[derive(Clone)]
pub(crate) struct Finder(Vec<AhoCorasick>);

impl Finder {
    pub fn new(texts: &[impl AsRef<[u8]>]) -> Self {
        // The default for few texts is a DFA, which takes hundreds of bytes for each of their bytes.
        let build = |texts| AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(texts);
        let all = texts.chunks(TEXTS_PER_AUTOMATON).map(build).collect::<Result<_, _>>();
        Self(all.expect("the texts are far below the automaton's limits"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finds(&self, text: &str) -> bool {
        self.0.iter().any(|automaton| automaton.is_match(text))
    }

    /// Gives each match, with the position that its text had in [`Self::new`]. Overlapping matches count too.
    pub fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, Match)> + 'a {
        self.0.iter().enumerate().flat_map(move |(number, automaton)| {
            let first = number * TEXTS_PER_AUTOMATON;
            automaton.find_overlapping_iter(text).map(move |it| (first + it.pattern().as_usize(), it))
        })
    }

    /// Replaces each of the texts with [`MASKED`]. The result is borrowed if there is none.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // Without the overlapping matches, the end of one secret would show after the start of another.
        let mut found = Vec::from_iter(self.matches(text).map(|(_, it)| (it.start(), it.end())));
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable();
        let (mut masked, mut done) = (String::new(), 0);
        for (start, end) in found {
            if start >= done {
                masked.extend([&text[done..start], MASKED]);
            }
            done = done.max(end);
        }
        (masked + &text[done..]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_in_different_automata_are_found_and_masked_together() {
        let mut texts = Vec::from_iter((0..=TEXTS_PER_AUTOMATON).map(|at| format!("<{at}>")));
        texts.push(">and<".into());
        let (finder, text) = (Finder::new(&texts), "a <1>and<2048> b");
        let mut found = Vec::from_iter(finder.matches(text).map(|it| it.0));
        found.sort();
        assert_eq!(found, [1, 2048, 2049]);
        assert_eq!(finder.mask(text), "a *** b");
        assert!(finder.finds("<2048>") && !finder.finds("<2049>"));
    }
}
