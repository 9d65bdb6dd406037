//! Version constraints, as the engines write them.

use std::fmt;
use std::str::FromStr;

use semver::Version;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a version such as 1.9.0, or a constraint such as ~> 1.9.0")]
pub struct InvalidConstraint(String);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    operator: &'static str,
    version: Version,
    /// How many numbers were written. The meaning of `~>` depends on it.
    numbers: usize,
}

/// The longest operators come first, so that `>=` is not read as `>`.
const OPERATORS: [&str; 7] = ["~>", ">=", "<=", "!=", ">", "<", "="];

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let operator = OPERATORS.into_iter().find(|operator| text.starts_with(operator));
        let text = text[operator.map_or(0, str::len)..].trim_start();
        let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let (core, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let numbers = core.split('.').count();
        let version = format!("{core}{}{suffix}", ".0".repeat(3usize.checked_sub(numbers)?)).parse().ok()?;
        Some(Self { operator: operator.unwrap_or("="), version, numbers })
    }

    fn allows(&self, version: &Version) -> bool {
        let order = version.cmp_precedence(&self.version);
        match self.operator {
            "~>" => {
                order.is_ge()
                    && version.major == self.version.major
                    && (self.numbers < 3 || version.minor == self.version.minor)
            }
            ">=" => order.is_ge(),
            "<=" => order.is_le(),
            "!=" => order.is_ne(),
            ">" => order.is_gt(),
            "<" => order.is_lt(),
            _ => order.is_eq(),
        }
    }
}

/// A list of terms that must all hold. A constraint without terms allows any release.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraint(Vec<Term>);

impl Constraint {
    /// Whether the version matches. A pre-release matches only if the constraint names it exactly.
    pub fn allows(&self, version: &Version) -> bool {
        (version.pre.is_empty() || self.exact().is_some()) && self.allows_installed(version)
    }

    /// Like [`Self::allows`], but a pre-release can match too. This is for a version that someone chose to install.
    pub fn allows_installed(&self, version: &Version) -> bool {
        self.0.iter().all(|term| term.allows(version))
    }

    pub fn exact(&self) -> Option<&Version> {
        self.0.iter().find(|term| term.operator == "=").map(|term| &term.version)
    }

    /// The lowest version that the constraint allows, if one of its terms names that version.
    pub fn lowest(&self) -> Option<&Version> {
        let bounds = self.0.iter().filter(|term| [">=", "~>", "="].contains(&term.operator)).map(|term| &term.version);
        bounds.max().filter(|version| self.allows_installed(version))
    }

    pub fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend(other.0.iter().cloned());
        self
    }
}

impl FromStr for Constraint {
    type Err = InvalidConstraint;

    /// An empty text and `latest` allow any release.
    fn from_str(text: &str) -> Result<Self, InvalidConstraint> {
        let text = text.trim();
        if text.is_empty() || text.eq_ignore_ascii_case("latest") {
            return Ok(Self::default());
        }
        let terms = text.split(',').map(|term| Term::parse(term.trim())).collect::<Option<_>>();
        terms.filter(|_| text.len() < 200).map(Self).ok_or_else(|| InvalidConstraint(text.chars().take(60).collect()))
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|Term { operator, version, numbers }| match *operator {
            "=" => version.to_string(),
            "~>" if *numbers < 3 && version.pre.is_empty() => format!("~> {}.{}", version.major, version.minor),
            _ => format!("{operator} {version}"),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(", "))
    }
}

/// The regular expression of a version file's `latest:PATTERN`.
pub struct VersionPattern(regex::Regex);

impl VersionPattern {
    pub fn new(pattern: &str) -> Option<Self> {
        regex::RegexBuilder::new(pattern).size_limit(1 << 20).build().ok().map(Self)
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.0.is_match(&version.to_string())
    }
}

/// What a `.terraform-version` or `.opentofu-version` file asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum VersionFile {
    Matching(Constraint),
    /// The oldest version that `required_version` allows.
    Oldest,
    /// The newest version that matches this regular expression.
    Pattern(String),
}

impl FromStr for VersionFile {
    type Err = InvalidConstraint;

    fn from_str(text: &str) -> Result<Self, InvalidConstraint> {
        let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
        let words = lines.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        match words.to_ascii_lowercase().as_str() {
            "min-required" => Ok(Self::Oldest),
            "latest-allowed" | "latest-stable" => Ok(Self::Matching(Constraint::default())),
            other if let Some(pattern) = other.strip_prefix("latest:") => {
                let pattern = Some(pattern.trim().to_owned()).filter(|pattern| VersionPattern::new(pattern).is_some());
                pattern.map(Self::Pattern).ok_or_else(|| InvalidConstraint(words.chars().take(60).collect()))
            }
            _ => words.parse().map(Self::Matching),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn constraints_mean_what_they_mean_to_the_engines() {
        let versions = ["1.5.0", "1.5.7", "1.6.0-rc1", "1.6.0", "1.10.2", "2.0.0"];
        for (text, wanted) in [
            ("1.5", "1.5.0"),
            (" v1.5.7 ", "1.5.7"),
            ("~> 1.5.1", "1.5.7"),
            ("~>1.6", "1.6.0 1.10.2"),
            (">= 1.5.7, < 2, != 1.6.0", "1.5.7 1.10.2"),
            ("= 1.6.0-rc1", "1.6.0-rc1"),
            ("Latest", "1.5.0 1.5.7 1.6.0 1.10.2 2.0.0"),
        ] {
            let constraint: Constraint = text.parse().unwrap();
            let allowed: Vec<_> =
                versions.into_iter().filter(|version| constraint.allows(&version.parse().unwrap())).collect();
            assert_eq!(allowed.join(" "), wanted, "{text}");
        }
        for text in ["1.x", "^1.5", "1.2.3.4", ">= 1,", "=> 1", "../1.0.0", "latest:^1.5"] {
            assert!(text.parse::<Constraint>().is_err(), "{text}");
        }
    }

    #[test]
    fn version_files_are_read_as_people_save_them() {
        for text in ["1.9.1", "\u{feff}1.9.1\r\n", "\n# pinned\n  V1.9.1  # why\n\n"] {
            assert_eq!(text.parse(), Ok(VersionFile::Matching("1.9.1".parse().unwrap())), "{text:?}");
        }
        assert_eq!("Min-Required\n".parse(), Ok(VersionFile::Oldest));
        assert_eq!("Latest:^1.15\r\n".parse(), Ok(VersionFile::Pattern("^1.15".into())));
        assert!("latest:(".parse::<VersionFile>().is_err());
        assert!("1.9.1\n1.8.0\n".parse::<VersionFile>().is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_constraint_means_the_same_after_printing(
            text in "((~>|>=|<=|!=|>|<|=)? ?[0-2](\\.[0-2]){0,2},){0,2}(~>|>=|<)?[0-2](\\.[0-2]){0,2}",
            version in (0..3u64, 0..3u64, 0..3u64),
        ) {
            let (constraint, version): (Constraint, _) = (text.parse().unwrap(), Version::new(version.0, version.1, version.2));
            let again: Constraint = constraint.to_string().parse().unwrap();
            prop_assert_eq!(again.allows(&version), constraint.allows(&version));
        }
    }
}
