//! Matches proposals with the workspaces that exist already.

use std::collections::HashMap;

use furrow_model::code::discovery::Proposal;
use furrow_model::code::environments;
use furrow_model::ids::WorkspaceId;
use furrow_model::workspace::Environment;
use furrow_platform::Result;
use furrow_runs::Runs;
use furrow_tenancy::sources::repositories::ResolvedRepository;
use sqlx::types::Json;

/// A proposal, and its workspace if it has one.
pub(super) struct Candidate {
    pub proposal: Proposal,
    pub workspace: Option<WorkspaceId>,
}

struct Existing {
    id: WorkspaceId,
    folder: String,
    terraform_workspace: String,
    environment: Json<Environment>,
}

impl Existing {
    /// `is_alone` says that the folder has no other proposal.
    fn is_for(&self, proposal: &Proposal, is_alone: bool) -> bool {
        if proposal.environment.is_empty() {
            return self.terraform_workspace == proposal.terraform_workspace
                || is_alone && proposal.terraform_workspace.is_empty();
        }
        let files = self.environment.var_files.iter().chain(&self.environment.backend_config);
        let mut names = files.filter_map(|file| environments::classify(file.trim_start_matches("./"))?.environment);
        names.any(|name| name == proposal.environment)
            || self.terraform_workspace.to_lowercase() == proposal.environment
    }
}

/// Looks among the workspaces that track `reference`. `default` is the repository's default branch.
pub(super) async fn with_workspaces(
    app: &Runs,
    located: &ResolvedRepository,
    reference: &str,
    default: &str,
    proposals: Vec<Proposal>,
) -> Result<Vec<Candidate>> {
    let all = sqlx::query_as!(
        Existing,
        r#"SELECT w.id, w.working_directory AS "folder: String", w.terraform_workspace, w.triggers AS "environment: Json<Environment>"
           FROM workspaces w JOIN repositories r ON r.id = w.repository_id
           WHERE r.organization_id = $1 AND r.address = $2 AND w.deleted_at IS NULL
           AND coalesce(nullif(regexp_replace(w.reference, '^refs/heads/', ''), ''), $4) = coalesce(nullif($3, ''), $4)
           ORDER BY w.terraform_workspace"#,
        located.route.organization.uuid(),
        located.route.address.as_str(),
        reference.trim().trim_start_matches("refs/heads/"),
        default,
    );
    let mut by_folder = HashMap::<String, (usize, Vec<Existing>)>::new();
    proposals.iter().for_each(|it| by_folder.entry(it.folder.clone()).or_default().0 += 1);
    for it in all.fetch_all(&app.db).await? {
        by_folder.entry(it.folder.clone()).or_default().1.push(it);
    }
    let candidate = |proposal: Proposal| {
        let (proposed, existing) = &by_folder[&proposal.folder];
        Candidate {
            workspace: existing.iter().find(|it| it.is_for(&proposal, *proposed == 1)).map(|it| it.id),
            proposal,
        }
    };
    Ok(proposals.into_iter().map(candidate).collect())
}
