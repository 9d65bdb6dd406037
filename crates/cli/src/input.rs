//! Input that several subcommands read in the same way.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use url::Url;

pub fn parse_server_url(text: &str) -> Result<Url> {
    let is_bare = |url: &Url| url.path() == "/" && url.query().is_none() && url.username().is_empty();
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_bare(url));
    url.ok_or_else(|| {
        anyhow::anyhow!("expected http:// or https:// and a host with no path, such as https://furrow.example.com")
    })
}

/// Reads an environment variable. An empty one counts as unset, because container files often leave them empty.
pub fn secret(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
}

/// Reads a file, or standard input if the path is `-`.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}
