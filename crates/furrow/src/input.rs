//! What several subcommands read alike.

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

/// An empty variable counts as unset, as container files often leave them.
pub fn secret(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
}

/// A file, or standard input for `-`.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}
