//! The variables that a script exports to the steps after it.

use crate::variables::{Category, Variable};

/// Reads lines of `KEY=value`. An error never quotes a line, which may be a secret.
pub fn read_exports(text: &str) -> Result<Vec<(String, String)>, String> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim_start));
    let read = |(number, line): (u32, &str)| {
        let (key, value) = line.split_once('=').ok_or(format!("Line {number} is not of the form KEY=value."))?;
        let (key, value) = (key.trim_start_matches("export ").trim().to_owned(), value.to_owned());
        let variable = Variable { key, value, category: Category::Env, hcl: false, sensitive: false };
        variable.check().map_err(|(_, why)| format!("Line {number}: {why}"))?;
        Ok((variable.key, variable.value))
    };
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untidy_lines_mean_the_same_and_bad_ones_are_named_but_not_quoted() {
        let clean = read_exports("A=1\nB=x=y z\n").unwrap();
        assert_eq!(clean, [("A".into(), "1".into()), ("B".into(), "x=y z".into())]);
        assert_eq!(read_exports("\u{feff}# note\r\n\r\n  export A=1\r\nB =x=y z").unwrap(), clean);
        assert_eq!(read_exports("A=1\nhunter2").unwrap_err(), "Line 2 is not of the form KEY=value.");
        assert!(read_exports("HOME=/").unwrap_err().contains("Furrow sets HOME"));
    }
}
