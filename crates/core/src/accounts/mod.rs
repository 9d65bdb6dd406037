//! Who is asking: users, their passwords, and the tokens that stand for them.

pub mod login;
mod tokens;
mod users;

pub use tokens::{
    SESSION_LIFETIME, Token, authenticate, create_token, delete_token, find_token, list_tokens, redeem_link,
    resume_session, sign_out,
};
pub(crate) use tokens::{discard_expired, new_secret, sha256};
pub(crate) use users::actor;
pub use users::{has_password, prepare_admin, set_password, sign_in};
