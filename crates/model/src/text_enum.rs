/// A word that is not one of an enum's values.
#[derive(Debug, thiserror::Error)]
#[error("{found:?} is not one of: {}", .expected.join(", "))]
pub struct UnknownWord {
    pub found: String,
    pub expected: &'static [&'static str],
}

impl UnknownWord {
    pub fn new<E: strum::VariantNames>(found: &str) -> Self {
        Self { found: found.to_owned(), expected: E::VARIANTS }
    }
}

/// Declares an enum whose values are spelled the same in JSON, in Postgres and on a page.
///
/// Each word is written once and passed to serde, sqlx and strum. The calling crate needs a feature named `sqlx`.
#[macro_export]
macro_rules! text_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$vmeta:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[derive($crate::strum::Display, $crate::strum::EnumString, $crate::strum::IntoStaticStr)]
        #[derive($crate::strum::VariantArray, $crate::strum::VariantNames)]
        #[strum(crate = "furrow_model::strum", parse_err_ty = $crate::UnknownWord)]
        #[strum(parse_err_fn = $crate::UnknownWord::new::<$name>)]
        #[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text"))]
        $vis enum $name {
            $(
                $(#[$vmeta])*
                #[serde(rename = $text)]
                #[strum(serialize = $text)]
                #[cfg_attr(feature = "sqlx", sqlx(rename = $text))]
                $variant,
            )+
        }

        impl $name {
            pub const ALL: &[Self] = <Self as $crate::strum::VariantArray>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    };
}

#[cfg(test)]
mod tests {
    crate::text_enum! {
        enum Outcome {
            SoftFailed = "soft_failed",
            Error = "run:errored",
        }
    }

    #[test]
    fn a_value_is_spelled_the_same_everywhere() {
        assert_eq!(Outcome::ALL, [Outcome::SoftFailed, Outcome::Error]);
        for (&outcome, word) in Outcome::ALL.iter().zip(["soft_failed", "run:errored"]) {
            assert_eq!(outcome.as_str(), word);
            assert_eq!(outcome.to_string(), word);
            assert_eq!(serde_json::json!(outcome), word);
            assert_eq!(word.parse::<Outcome>().unwrap(), outcome);
        }
    }

    #[test]
    fn an_unknown_word_is_refused_with_the_list_of_choices() {
        let error = "SoftFailed".parse::<Outcome>().unwrap_err();
        assert_eq!(error.to_string(), r#""SoftFailed" is not one of: soft_failed, run:errored"#);
    }
}
