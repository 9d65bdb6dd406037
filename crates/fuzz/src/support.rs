//! What several targets use in their checks.

/// A placeholder for the value of a sensitive variable.
pub const SECRET: &str = "SWORDFISH";

/// Returns whether a path is relative and stays inside the folder that it starts from.
pub fn is_inside(path: &str) -> bool {
    !path.starts_with('/') && path.split('/').all(|step| step != "..")
}
