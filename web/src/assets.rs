//! Styles and scripts, compiled into the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use furrow_platform::Error;

use crate::render::Result;

#[derive(rust_embed::Embed)]
#[folder = "assets"]
struct Assets;

/// Returns the asset's URL. It contains a hash of the file, so browsers can cache it indefinitely.
pub fn url(name: &str) -> String {
    let hash = Assets::get(name).map(|file| file.metadata.sha256_hash()).unwrap_or_default();
    format!("/assets/{name}?{:x}", u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]))
}

pub async fn serve(Path(name): Path<String>) -> Result<impl IntoResponse> {
    let file = Assets::get(&name).ok_or(Error::NotFound("file"))?;
    let kind = file.metadata.mimetype().to_owned();
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable".into())], file.data))
}
