//! The commands that a comment on a pull request can give.

#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    /// Plans in the named workspaces. With no names, plans in all that the pull request concerns.
    Plan(Vec<String>),
    Apply(Vec<String>),
    /// Links the commenter's account, with the code that their page in Furrow shows.
    Link(String),
    /// The comment begins like a command, but is not a valid one.
    Unclear,
}

impl Command {
    /// Parses a comment. Only the first line that is not blank counts, so that quoting or mentioning a command does
    /// nothing.
    pub fn parse(comment: &str) -> Option<Self> {
        let line = comment.lines().find(|line| !line.trim().is_empty())?.to_lowercase();
        let words: Vec<_> = line.trim().trim_matches('`').split_whitespace().collect();
        let names = |names: &[&str]| {
            let is_name = |name: &&str| {
                !name.starts_with('-') && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
            };
            names.iter().all(is_name).then(|| names.iter().map(ToString::to_string).collect())
        };
        Some(match words[..] {
            ["furrow", "plan", ref rest @ ..] => names(rest).map_or(Self::Unclear, Self::Plan),
            ["furrow", "apply", ref rest @ ..] => names(rest).map_or(Self::Unclear, Self::Apply),
            ["furrow", "link", code] => Self::Link(code.to_owned()),
            ["furrow", _] => Self::Unclear,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_people_type_them() {
        for typed in ["furrow plan", "\r\n  Furrow  PLAN \r\nplease", "`furrow plan`", "furrow\u{a0}plan"] {
            assert_eq!(Command::parse(typed), Some(Command::Plan(vec![])), "{typed}");
        }
        assert_eq!(Command::parse("furrow apply Web db"), Some(Command::Apply(vec!["web".into(), "db".into()])));
        for typed in ["furrow aply", "furrow apply -target=a.b", "furrow apply failed, why?"] {
            assert_eq!(Command::parse(typed), Some(Command::Unclear), "{typed}");
        }
        for typed in ["", "> furrow apply", "do not run\nfurrow apply", "Furrow says it is fine"] {
            assert_eq!(Command::parse(typed), None, "{typed}");
        }
    }
}
