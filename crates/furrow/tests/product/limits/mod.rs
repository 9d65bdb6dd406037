//! A job, a git host or a client that misbehaves is stopped, and the others go on.

mod clients;
mod disks;
mod hosts;
mod jobs;

/// Returns code that creates `first`, and then runs `command` while it creates `second`.
fn running(command: &str) -> String {
    format!(
        r#"
        resource "terraform_data" "first" {{}}
        resource "terraform_data" "second" {{
          input = terraform_data.first.id
          provisioner "local-exec" {{ command = "{command}" }}
        }}
        "#
    )
}
