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
    /// The part of the manual that explains the page, as a path below `docs/`.
    help: &'static str,
}

const fn page(title: &'static str, path: &'static str, action: Action, help: &'static str) -> Place {
    Place { title, path, action, help, icon: "", subpages: &[], keywords: "" }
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
            page("Workspaces", "workspaces", Browse, "how-to/workspaces.md").icon("boxes").subpages(&[
                "new-workspace",
                "discover",
                "first-runs",
                "bulk-actions",
            ]),
            page("Runs", "runs", Browse, "how-to/runs.md").icon("play").keywords("plans applies history"),
            page("Pull requests", "pull-requests", Browse, "how-to/pull-requests.md")
                .icon("git-pull-request")
                .keywords("merge requests reviews"),
            page("Change sets", "change-sets", Browse, "how-to/monorepos.md#change-sets")
                .icon("git-commit-horizontal")
                .keywords("pushes commits"),
            page("Health", "health", Browse, "how-to/drift.md")
                .icon("heart-pulse")
                .subpages(&["drift"])
                .keywords("drift findings"),
            page("Map", "map", Browse, "how-to/downstream.md")
                .icon("waypoints")
                .keywords("dependencies graph readers outputs previews"),
            page("Explorer", "explorer", Browse, "how-to/explorer.md")
                .icon("telescope")
                .keywords("resources providers modules versions csv"),
        ],
    ),
    (
        "Build",
        &[
            page("Projects", "projects", Browse, "how-to/access.md#workspaces-and-projects").icon("folder"),
            page("Variable sets", "variable-sets", Browse, "how-to/variables.md#variable-sets")
                .icon("variable")
                .keywords("secrets credentials"),
            page("Registry", "registry", Browse, "how-to/registry.md")
                .icon("package")
                .subpages(&["modules", "providers", "new-module"])
                .keywords("modules providers signing keys"),
            page("Rehearsals", "rehearsals", Browse, "how-to/rehearsals.md")
                .icon("flask-conical")
                .keywords("upgrade engine providers"),
            page("Inventory", "inventory", Browse, "how-to/inventory.md").icon("server").keywords("ansible hosts"),
            page("Import", "imports", ManageOrganization, "how-to/import.md")
                .icon("inbox")
                .keywords("migrate shadow switch"),
        ],
    ),
    (
        "Govern",
        &[
            page("Policies", "policies", Browse, "how-to/policies.md")
                .icon("shield-check")
                .subpages(&["new-policy", "policy-sets", "new-policy-set"])
                .keywords("opa rego policy sets"),
            page("Run tasks", "run-tasks", ManageRunTasks, "how-to/run-tasks.md")
                .icon("radar")
                .keywords("scanners security checks"),
            page("Workflows", "workflows", Browse, "how-to/workflows.md")
                .icon("workflow")
                .keywords("scripts hooks steps"),
            page("Requirements", "requirements", Browse, "how-to/requirements.md")
                .icon("clipboard-check")
                .keywords("required approvals"),
            page("Freezes", "freezes", Browse, "how-to/freezes.md")
                .icon("snowflake")
                .keywords("stop applies change window"),
            page("Audit log", "audit", ReadAudit, "how-to/audit.md").icon("scroll-text").keywords("trail"),
        ],
    ),
    (
        "Manage",
        &[
            page("Teams", "teams", Browse, "how-to/access.md").icon("users").keywords("permissions access"),
            page("Members", "members", Browse, "how-to/access.md#adding-people")
                .icon("user-round")
                .keywords("users invite invitations"),
            page("Version control", "version-control", Browse, "how-to/version-control.md")
                .icon("git-branch")
                .subpages(&["connections", "new-connection", "repositories"])
                .keywords("vcs github gitlab bitbucket repositories ssh keys webhooks"),
            page("Executors", "executors", Browse, "how-to/executors.md").icon("cpu").keywords("agents pools runners"),
            page("Notifications", "notifications", ManageOrganization, "how-to/notifications.md")
                .icon("inbox")
                .keywords("slack email webhook"),
            page("Tokens", "tokens", ManageOrganization, "how-to/access.md#tokens").icon("key-round").keywords("api"),
            page("Settings", "settings", ManageOrganization, "how-to/workspaces.md#deleting-a-workspace")
                .icon("settings")
                .keywords("organization rename deleted workspaces restore defaults execution mode cost estimation"),
        ],
    ),
];

pub const WORKSPACE_TABS: &[Place] = &[
    page("Overview", "", See, "how-to/workspaces.md").keywords("outputs readme"),
    page("Runs", "runs", See, "how-to/runs.md").subpages(&["new-run"]),
    page("Variables", "variables", ReadVariables, "how-to/variables.md")
        .subpages(&["missing-variables"])
        .keywords("environment tfvars"),
    page("State", "state", ReadOutputs, "how-to/state.md")
        .subpages(&["state-operations", "resources", "resource", "graph", "compare", "recovery", "inventory"])
        .keywords("versions roll back upload remote sharing"),
    page("Health", "health", See, "how-to/drift.md").keywords("drift findings"),
    page("Settings", "settings", See, "reference/workspace-settings.md").subpages(&[
        "triggers",
        "run-tasks",
        "schedules",
        "notifications",
        "cloud-access",
        "access",
        "inherited",
    ]),
];

pub const WORKSPACE_SETTINGS: &[Place] = &[
    page("General", "settings", See, "reference/workspace-settings.md")
        .keywords("name rename description project tags"),
    page("Source code", "settings?section=source", See, "how-to/workspaces.md")
        .keywords("vcs repository branch working directory module submodules ssh key"),
    page("Execution", "settings?section=execution", See, "reference/engines.md")
        .keywords("engine terraform opentofu version pool agent mode backend terragrunt share outputs"),
    page("Applying", "settings?section=applying", See, "how-to/runs.md#applying-without-a-confirmation")
        .keywords("auto-apply confirmation destroy plans workflow"),
    page("Pushes and pull requests", "settings?section=vcs", See, "explanation/triggers.md")
        .keywords("trigger patterns prefixes tags speculative plans merge"),
    page("Run triggers", "triggers", See, "how-to/monorepos.md#dependencies")
        .keywords("dependencies upstream observed paths"),
    page("Run tasks", "run-tasks", See, "how-to/run-tasks.md").keywords("scanners security checks"),
    page("Schedules", "schedules", See, "how-to/schedules.md").keywords("cron auto-destroy"),
    page("Notifications", "notifications", ManageWorkspace, "how-to/notifications.md").keywords("slack email webhook"),
    page("Cloud access", "cloud-access", ReadVariables, "how-to/workload-identity.md")
        .keywords("dynamic credentials oidc workload identity aws gcp azure vault"),
    page("Access", "access", See, "how-to/access.md#workspaces-and-projects").keywords("teams permissions approvals"),
    page("Inherited", "inherited", See, "how-to/requirements.md#seeing-what-a-workspace-inherits")
        .keywords("organization project requirements"),
    page("Lock and delete", "settings?section=deletion", See, "how-to/workspaces.md#deleting-a-workspace"),
];

pub const SITE_PAGES: &[Place] = &[
    page("Users", "users", ManageSite, "how-to/sign-in.md#managing-users"),
    page("SCIM", "scim", ManageSite, "how-to/scim.md").keywords("provisioning okta entra"),
    page("Audit log", "audit", ManageSite, "how-to/audit.md"),
    page("Signing keys", "keys", ManageSite, "how-to/workload-identity.md#signing-keys"),
    page("Provider mirror", "mirror", ManageSite, "how-to/provider-mirror.md"),
    page("Restore", "restore", ManageSite, "how-to/backups.md#after-a-restore").keywords("backup resume"),
];

/// The pages that have a part of the manual to themselves, though they count as a part of another page or of none.
const OTHER_HELP: &[(&str, &str)] = &[
    ("account", "how-to/sign-in.md#passwords-and-sessions"),
    ("bulk-actions", "how-to/bulk-actions.md"),
    ("discover", "how-to/monorepos.md"),
    ("first-runs", "how-to/monorepos.md#first-runs"),
    ("inventory", "how-to/inventory.md"),
    ("invitations", "how-to/access.md#adding-people"),
    ("login", "how-to/sign-in.md"),
    ("oauth", "how-to/cli.md"),
    ("recovery", "how-to/recovery.md#recovery-candidates"),
    ("reset", "how-to/sign-in.md#passwords-and-sessions"),
    ("search", "reference/pages.md#finding-your-way"),
    ("two-factor", "how-to/sign-in.md#a-second-factor"),
    ("state-operations", "how-to/state.md#editing-the-state"),
];

fn organization_pages() -> impl Iterator<Item = &'static Place> {
    ORGANIZATION_PAGES.iter().flat_map(|(_, places)| *places)
}

/// Returns the part of the manual that explains the page at this address, as a path below `docs/`.
pub fn help_for(address: &str) -> &'static str {
    let segments = Vec::from_iter(address.split('?').next().unwrap_or_default().split('/').skip(1));
    let (places, depth): (Vec<&Place>, usize) = match segments[..] {
        ["app", _, "workspaces", _, ..] => (WORKSPACE_TABS.iter().chain(WORKSPACE_SETTINGS).collect(), 4),
        ["app", _, _, "runs", ..] => (WORKSPACE_TABS.iter().collect(), 3),
        ["app", _, ..] => (organization_pages().collect(), 2),
        ["admin", ..] => (SITE_PAGES.iter().collect(), 1),
        _ => (Vec::new(), 0),
    };
    let rest = address.splitn(depth + 2, '/').nth(depth + 1).unwrap_or_default();
    let other = OTHER_HELP.iter().find(|(segment, _)| segments.get(depth) == Some(segment)).map(|(_, help)| *help);
    let place = places.into_iter().filter(|place| place.includes(rest)).max_by_key(|place| place.path.len());
    other.or(place.map(|place| place.help)).unwrap_or("README.md")
}

#[cfg(test)]
pub fn all_help() -> impl Iterator<Item = &'static str> {
    let places = organization_pages().chain(WORKSPACE_TABS).chain(WORKSPACE_SETTINGS).chain(SITE_PAGES);
    places.map(|place| place.help).chain(OTHER_HELP.iter().map(|(_, help)| *help))
}
