-- What the workspace still has to run of its branch, as `furrow_model::pushes::Backlog`. Null if there is nothing.
ALTER TABLE handled_commits ADD backlog jsonb;
UPDATE handled_commits h SET backlog = jsonb_build_object('has_changes', true, 'run', waiting.position)
FROM (
    SELECT workspace_id, max(position) AS position FROM runs
    WHERE origin = 'vcs' AND finished_at IS NULL AND NOT plan_only AND NOT save_plan GROUP BY workspace_id
) waiting WHERE waiting.workspace_id = h.workspace_id;

-- A push is judged again once this run has checked its branch out, since it may take the same commit.
ALTER TABLE runs ADD defers_push boolean NOT NULL DEFAULT false;

-- The workspaces that a commit concerns, and in which it got no run.
CREATE TABLE unplanned_workspaces (
    change_set_id uuid NOT NULL REFERENCES change_sets ON DELETE CASCADE,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    reason text NOT NULL,
    PRIMARY KEY (change_set_id, workspace_id)
);
CREATE INDEX unplanned_workspaces_by_workspace ON unplanned_workspaces (workspace_id);

-- Earlier records lack computed paths, version files and what scripts read after the plan, so none is complete.
-- Only an apply can tell what the scripts around it read.
ALTER TABLE observations ADD lacks_apply_scripts boolean NOT NULL DEFAULT false;
UPDATE observations o SET observed_at = NULL, lacks_apply_scripts = w.workflow_id IS NOT NULL
FROM workspaces w WHERE w.id = o.workspace_id;
