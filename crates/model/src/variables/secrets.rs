//! Finds secrets in text, in each encoding in which engines and providers write them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use base64::prelude::*;

use super::SHORTEST_SECRET;
use super::finder::Finder;

pub const MASKED: &str = "***";

/// A set of secret texts. Texts shorter than [`SHORTEST_SECRET`] are left out.
#[derive(Clone)]
pub struct Secrets(Finder);

/// The secret itself, and how it looks in JSON, in HCL, in a URL and in base64.
fn encodings(secret: &str) -> [String; 7] {
    let text = secret.trim();
    let quoted = serde_json::Value::from(text).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let in_go_json = in_json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let in_query = url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let in_query = in_query.replace("%7E", "~").replace('*', "%2A");
    [
        text.to_owned(),
        in_json.to_owned(),
        in_go_json,
        crate::code::hcl::escape_templates(in_json),
        in_query.replace('+', "%20"),
        in_query,
        BASE64_STANDARD.encode(secret),
    ]
}

/// How the secret looks inside a longer text in base64, such as `user:secret`. That depends on its offset, so there are
/// three forms. Each lacks the characters at its ends, which depend on the neighbouring bytes.
fn inside_base64(secret: &str) -> impl Iterator<Item = String> {
    let bytes = secret.trim().as_bytes();
    // The forms of a shorter secret would match unrelated text.
    (0..3).filter(move |_| bytes.len() >= 8).map(move |offset| {
        let encoded = BASE64_STANDARD.encode([&[0; 2][..offset], bytes].concat());
        encoded[(offset * 4).div_ceil(3)..(offset + bytes.len()) * 4 / 3].to_owned()
    })
}

impl Secrets {
    pub fn new<S: AsRef<str>>(secrets: impl IntoIterator<Item = S>) -> Self {
        let long_enough = secrets.into_iter().filter(|secret| secret.as_ref().trim().len() >= SHORTEST_SECRET);
        let patterns: BTreeSet<_> = long_enough
            .flat_map(|it| Vec::from_iter(inside_base64(it.as_ref()).chain(encodings(it.as_ref()))))
            .collect();
        Self(Finder::new(&Vec::from_iter(patterns)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.0.finds(text)
    }

    /// Replaces each secret with [`MASKED`]. The result is borrowed if the text holds none.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.mask(text)
    }

    /// Masks the instance keys of a resource's address. The names before them come from the code, and stay.
    pub fn mask_address(&self, address: &str) -> String {
        let (names, keys) = address.split_at(address.find('[').unwrap_or(address.len()));
        format!("{names}{}", self.mask(keys))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_secret_is_hidden_in_the_encodings_that_engines_print() {
        let mask = |secrets: &[&str], text| Secrets::new(secrets).mask(text).into_owned();
        assert_eq!(mask(&["a\"b<c${d"], r#"a"b<c${d a\"b\u003cc${d a\"b<c$${d"#), "*** *** ***");
        assert_eq!(mask(&["hunter2"], "basic aHVudGVyMg=="), "basic ***");
        assert_eq!(mask(&["p@ss w*rd~"], "db://me:p%40ss+w%2Ard~@host"), "db://me:***@host");
        assert_eq!(mask(&["abcde", "cdefg"], "-abcdefg-"), "-***-");
        assert_eq!(mask(&["no", ""], "no change"), "no change");
        assert_eq!(Secrets::new(["admin"]).mask_address("user.admin[\"admin\"]"), "user.admin[\"***\"]");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_secret_is_found_at_any_offset_in_base64(before in ".{0,7}", secret in "[!-~]{8,20}", after in ".{0,7}") {
            let encoded = BASE64_STANDARD.encode([before, secret.clone(), after].concat());
            prop_assert!(Secrets::new([secret]).are_in(&encoded), "{encoded}");
        }

        #[test]
        fn no_secret_survives(secrets in prop::collection::vec("[abé]{4,6}", 1..4), text in "[abé ]{0,60}") {
            let masked = Secrets::new(&secrets).mask(&format!("{text}{}{text}", secrets[0])).into_owned();
            prop_assert!(secrets.iter().all(|secret| !masked.contains(secret)), "{masked}");
        }
    }
}
