//! The pages that the sidebar, the tabs and the search lead to.

use furrow_tenancy::access::Action::{self, *};

pub struct Place {
    pub title: &'static str,
    /// The path below that of the organization, the workspace or the site administration. It may have a query.
    pub path: &'static str,
    /// The right that it takes to open the page.
    pub action: Action,
    /// The name of a file in `assets/lucide`.
    pub icon: &'static str,
    /// The first path segments of other pages that count as a part of this one.
    subpages: &'static [&'static str],
    /// Words besides the title by which the search finds the page.
    pub keywords: &'static str,
}

const fn page(title: &'static str, path: &'static str, action: Action) -> Place {
    Place { title, path, action, icon: "", subpages: &[], keywords: "" }
}

impl Place {
    const fn icon(self, icon: &'static str) -> Self {
        Self { icon, ..self }
    }

    const fn subpages(self, subpages: &'static [&'static str]) -> Self {
        Self { subpages, ..self }
    }

    const fn keywords(self, keywords: &'static str) -> Self {
        Self { keywords, ..self }
    }

    pub fn url_below(&self, base: &str) -> String {
        if self.path.is_empty() { base.to_owned() } else { format!("{base}/{}", self.path) }
    }

    /// Whether `address`, which is relative like `path`, is this page or a part of it.
    pub(super) fn includes(&self, address: &str) -> bool {
        let first_segment = address.split(['/', '?']).next().unwrap_or_default();
        address == self.path || first_segment == self.path || self.subpages.contains(&first_segment)
    }
}

/// The sidebar's groups, each with its heading.
pub const ORGANIZATION_PAGES: &[(&str, &[Place])] = &[
    (
        "",
        &[
            page("Workspaces", "workspaces", Browse).icon("boxes").subpages(&[
                "new-workspace",
                "discover",
                "first-runs",
                "bulk-actions",
            ]),
            page("Runs", "runs", Browse).icon("play").keywords("plans applies history"),
            page("Pull requests", "pull-requests", Browse).icon("git-pull-request").keywords("merge requests reviews"),
            page("Change sets", "change-sets", Browse).icon("git-commit-horizontal").keywords("pushes commits"),
            page("Health", "health", Browse).icon("heart-pulse").subpages(&["drift"]).keywords("drift findings"),
        ],
    ),
    (
        "Build",
        &[
            page("Projects", "projects", Browse).icon("folder"),
            page("Variable sets", "variable-sets", Browse).icon("variable").keywords("secrets credentials"),
            page("Registry", "registry", Browse)
                .icon("package")
                .subpages(&["modules", "providers", "new-module"])
                .keywords("modules providers signing keys"),
            page("Inventory", "inventory", Browse).icon("server").keywords("ansible hosts"),
        ],
    ),
    (
        "Govern",
        &[
            page("Policies", "policies", Browse)
                .icon("shield-check")
                .subpages(&["new-policy", "policy-sets", "new-policy-set"])
                .keywords("opa rego policy sets"),
            page("Workflows", "workflows", Browse).icon("workflow").keywords("scripts hooks steps"),
            page("Audit log", "audit", ReadAudit).icon("scroll-text").keywords("trail"),
        ],
    ),
    (
        "Manage",
        &[
            page("Teams", "teams", Browse).icon("users").keywords("permissions access"),
            page("Members", "members", Browse).icon("user-round").keywords("users invite invitations"),
            page("Version control", "version-control", Browse)
                .icon("git-branch")
                .subpages(&["connections", "new-connection", "repositories"])
                .keywords("vcs github gitlab bitbucket repositories ssh keys webhooks"),
            page("Executors", "executors", Browse).icon("cpu").keywords("agents pools runners"),
            page("Tokens", "tokens", ManageOrganization).icon("key-round").keywords("api"),
            page("Settings", "settings", ManageOrganization)
                .icon("settings")
                .keywords("organization rename deleted workspaces restore"),
        ],
    ),
];

pub const WORKSPACE_TABS: &[Place] = &[
    page("Overview", "", See).keywords("outputs readme"),
    page("Runs", "runs", See).subpages(&["new-run"]),
    page("Variables", "variables", ReadVariables).subpages(&["missing-variables"]).keywords("environment tfvars"),
    page("State", "state", ReadOutputs)
        .subpages(&["state-operations", "resources", "resource", "graph", "compare", "recovery", "inventory"])
        .keywords("versions roll back upload remote sharing"),
    page("Health", "health", See).keywords("drift findings"),
    page("Settings", "settings", See).subpages(&["triggers", "schedules", "notifications", "cloud-access", "access"]),
];

pub const WORKSPACE_SETTINGS: &[Place] = &[
    page("General", "settings", See).keywords("name rename description project tags"),
    page("Source code", "settings?section=source", See)
        .keywords("vcs repository branch working directory module submodules ssh key"),
    page("Execution", "settings?section=execution", See)
        .keywords("engine terraform opentofu version pool agent mode backend terragrunt"),
    page("Applying", "settings?section=applying", See).keywords("auto-apply confirmation destroy plans workflow"),
    page("Pushes and pull requests", "settings?section=vcs", See)
        .keywords("trigger patterns prefixes tags speculative plans merge"),
    page("Run triggers", "triggers", See).keywords("dependencies upstream observed paths"),
    page("Schedules", "schedules", See).keywords("cron auto-destroy"),
    page("Notifications", "notifications", ManageWorkspace).keywords("slack email webhook"),
    page("Cloud access", "cloud-access", ReadVariables)
        .keywords("dynamic credentials oidc workload identity aws gcp azure vault"),
    page("Access", "access", See).keywords("teams permissions approvals"),
    page("Lock and delete", "settings?section=deletion", See),
];

pub const SITE_PAGES: &[Place] = &[
    page("Users", "users", ManageSite),
    page("Audit log", "audit", ManageSite),
    page("Signing keys", "keys", ManageSite),
    page("Provider mirror", "mirror", ManageSite),
    page("Restore", "restore", ManageSite).keywords("backup resume"),
];
