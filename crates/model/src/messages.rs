//! Prepares error messages for people to read.

/// Removes the numbers of operating-system errors from a message. The words before each already name the cause.
pub fn plain(message: &str) -> String {
    let mut parts = message.split(" (os error ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + part.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start_matches(')'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_an_operating_system_error_is_left_out() {
        assert_eq!(
            plain("No answer: Connection refused (os error 111). Try again."),
            "No answer: Connection refused. Try again."
        );
    }
}
