//! The rules for pushes and pull requests that are the same for every git host.

pub mod comment_commands;
pub mod pushes;

use serde::{Deserialize, Serialize};

/// The part of a repository that a webhook delivery is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// Branches and tags.
    Refs,
    Pull(i64),
    /// A pull request whose number is not given.
    Pulls,
    /// Nothing that Furrow acts on, such as a test delivery.
    Nothing,
}
