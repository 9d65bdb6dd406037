//! Who is asking: users, how they sign in, and the tokens that stand for them.

pub mod admin;
pub mod api_tokens;
pub mod left_tokens;
pub mod login;
pub mod passwords;
pub mod sessions;
pub mod sso;
pub mod submissions;
mod throttle;
mod tokens;
pub mod users;

pub use api_tokens::authenticate;
pub use tokens::Token;
pub(crate) use tokens::{new_secret, sha256};

use crate::{App, Result};

pub(crate) async fn discard_expired(app: &App) -> Result<()> {
    tokens::discard_expired(app).await?;
    submissions::discard_old(app).await?;
    throttle::forget_old(app).await
}
