//! Reads a JSON list one item at a time, so that a long one takes no more memory than its largest item.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

struct Each<T, F>(F, PhantomData<T>);

impl<'de, T: Deserialize<'de>, F: FnMut(T)> Visitor<'de> for Each<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        while let Some(item) = list.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }
}

/// `null` counts as an empty list.
pub(super) fn for_each<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    list: D,
    visit: impl FnMut(T),
) -> Result<(), D::Error> {
    list.deserialize_any(Each(visit, PhantomData))
}
