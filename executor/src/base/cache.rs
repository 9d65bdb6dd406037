//! The names of the cache's folders in the executor's work directory.

pub(crate) const MIRRORS: &str = "mirrors";
pub(crate) const TREES: &str = "trees";
pub(crate) const ENGINES: &str = "engines";
pub(crate) const PROVIDERS: &str = "providers";
pub(crate) const MODULES: &str = "modules";
