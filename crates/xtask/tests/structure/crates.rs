use crate::source;

/// Each crate with those directly below it. A crate may use these, and all that these may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("outbound", &[]),
    ("tools", &["model", "outbound"]),
    ("git", &["model", "outbound"]),
    ("platform", &["git", "tools"]),
    ("tenancy", &["platform"]),
    ("runs", &["tenancy"]),
    ("registry", &["runs"]),
    ("automation", &["runs"]),
    ("vcs", &["automation", "registry"]),
    ("server", &["vcs"]),
    ("api", &["server"]),
    ("web", &["server"]),
    ("client", &["model"]),
    ("cli", &["client"]),
    ("executor", &["client", "git", "tools"]),
    ("kube", &["client"]),
    ("furrow", &["api", "web", "cli", "executor", "kube"]),
    ("bench", &["client", "fuzz", "git", "tools"]),
    ("fuzz", &["git"]),
    ("xtask", &["tools"]),
];

pub fn may_use(user: &str, used: &str) -> bool {
    let (_, below) = LAYERS.iter().find(|it| it.0 == user).unwrap_or_else(|| panic!("Add {user} to LAYERS."));
    user == used || below.iter().any(|lower| may_use(lower, used))
}

#[test]
fn each_crate_uses_only_crates_below_it() {
    for package in source::crates() {
        for used in package.uses.iter().chain([&package.name]) {
            assert!(may_use(&package.name, used), "{} must not use {used}", package.name);
        }
    }
    assert!(!may_use("executor", "platform"), "an executor must never link the database code");
}
