//! What runs read of other workspaces' outputs, and what they change in their own. The crate `automation` acts on it.

pub mod observed;
pub(crate) mod output_changes;
pub mod planned;
pub mod reads;
