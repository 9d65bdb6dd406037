-- Defaults. A workspace that inherits its execution mode has a copy of it in `is_local` and `pool_id`.
ALTER TABLE organizations
    ADD settings jsonb NOT NULL DEFAULT '{}',
    ADD default_is_local boolean NOT NULL DEFAULT false,
    ADD default_pool_id uuid REFERENCES pools ON DELETE SET NULL;

ALTER TABLE projects
    ADD tags jsonb NOT NULL DEFAULT '{}',
    ADD inherits_execution boolean NOT NULL DEFAULT true,
    ADD default_is_local boolean NOT NULL DEFAULT false,
    ADD default_pool_id uuid REFERENCES pools ON DELETE SET NULL;

ALTER TABLE workspaces
    ADD inherits_execution boolean NOT NULL DEFAULT true,
    -- The workspace's own choice. `assess_at` is also set while the organization enforces drift checks.
    ADD assessments_enabled boolean NOT NULL DEFAULT false,
    -- HCP Terraform's plain tags. The column `tags` holds its tag bindings.
    ADD tag_names text[] NOT NULL DEFAULT '{}',
    -- For each attribute that a client has spelled otherwise than it is stored: the stored value and the written one.
    ADD as_written jsonb NOT NULL DEFAULT '{}';

-- Each existing tag has been in both lists of the API, so it stays in both.
UPDATE workspaces SET inherits_execution = NOT is_local AND pool_id IS NULL, assessments_enabled = assess_at IS NOT NULL,
    tag_names = ARRAY(SELECT jsonb_object_keys(tags));
SET CONSTRAINTS ALL IMMEDIATE;

-- All tags by which a workspace is found: its plain tags, its project's bindings, and its own, which win.
CREATE FUNCTION effective_tags(names text[], project uuid, bindings jsonb) RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE
    RETURN jsonb_object(names, array_fill(''::text, ARRAY[cardinality(names)]))
        || (SELECT tags FROM projects WHERE id = project) || bindings;

-- Scopes. The lists may keep the ids of deleted objects, which match nothing.
ALTER TABLE pools
    ADD organization_scoped boolean NOT NULL DEFAULT true,
    ADD allowed_workspaces uuid[] NOT NULL DEFAULT '{}',
    ADD allowed_projects uuid[] NOT NULL DEFAULT '{}',
    ADD excluded_workspaces uuid[] NOT NULL DEFAULT '{}';

ALTER TABLE connections
    ADD organization_scoped boolean NOT NULL DEFAULT true,
    ADD allowed_projects uuid[] NOT NULL DEFAULT '{}';

CREATE VIEW workspaces_with_shared_state AS
    SELECT w.id AS workspace_id, c.id AS consumer_id
    FROM workspaces w JOIN workspaces c ON c.organization_id = w.organization_id
    WHERE w.id = c.id OR w.global_remote_state
       OR w.project_id = c.project_id AND w.triggers @> '{"project-remote-state": true}'
       OR EXISTS (SELECT FROM state_consumers WHERE workspace_id = w.id AND consumer_id = c.id);

-- A variable set with a project belongs to it, and reaches no workspace outside it.
ALTER TABLE variable_sets ADD project_id uuid REFERENCES projects DEFERRABLE INITIALLY DEFERRED;

CREATE OR REPLACE VIEW workspace_variables AS
    SELECT v.workspace_id, v.id, v.owner_id, v.set_id, v.key, v.category, v.sealed_value, v.hcl, v.sensitive, v.description,
           '' AS set_name, false AS priority, 6 AS rank
    FROM variables v WHERE v.workspace_id IS NOT NULL
    UNION ALL
    SELECT w.id, v.id, v.owner_id, v.set_id, v.key, v.category, v.sealed_value, v.hcl, v.sensitive, v.description,
           s.name, s.priority,
           CASE WHEN s.priority THEN CASE WHEN s.global THEN 1 WHEN p.set_id IS NOT NULL THEN 2 ELSE 3 END
                                     + CASE WHEN s.project_id IS NULL THEN 0 ELSE 2 END
                ELSE CASE WHEN s.global THEN 11 WHEN n.set_id IS NOT NULL THEN 9 ELSE 10 END
                     - CASE WHEN s.project_id IS NULL THEN 0 ELSE 2 END END
    FROM workspaces w JOIN variable_sets s ON s.organization_id = w.organization_id
    LEFT JOIN variable_set_projects p ON p.set_id = s.id AND p.project_id = w.project_id
    LEFT JOIN variable_set_workspaces n ON n.set_id = s.id AND n.workspace_id = w.id
    JOIN variables v ON v.set_id = s.id
    WHERE (s.global OR p.set_id IS NOT NULL OR n.set_id IS NOT NULL) AND coalesce(s.project_id = w.project_id, true);

-- A notification belongs to a workspace, a project or a team. With none of them, it belongs to the organization.
ALTER TABLE notifications
    ALTER workspace_id DROP NOT NULL,
    ADD organization_id uuid REFERENCES organizations ON DELETE CASCADE,
    ADD project_id uuid REFERENCES projects ON DELETE CASCADE,
    ADD team_id uuid REFERENCES teams ON DELETE CASCADE,
    ADD CHECK (num_nonnulls(workspace_id, project_id, team_id) <= 1);
UPDATE notifications n SET organization_id = (SELECT organization_id FROM workspaces WHERE id = n.workspace_id);
ALTER TABLE notifications ALTER organization_id SET NOT NULL;
CREATE INDEX notifications_of_many_workspaces ON notifications (organization_id) WHERE workspace_id IS NULL;

-- The enabled notifications that hear of each workspace. A team's hear of the workspaces that the team may see.
CREATE VIEW workspace_notifications AS
    SELECT workspace_id, id, triggers FROM notifications WHERE workspace_id IS NOT NULL AND enabled
    UNION ALL
    SELECT w.id, n.id, n.triggers FROM workspaces w JOIN notifications n ON n.organization_id = w.organization_id
    WHERE n.workspace_id IS NULL AND n.enabled AND coalesce(n.project_id = w.project_id, true)
      AND (n.team_id IS NULL OR EXISTS (
          SELECT FROM teams t WHERE t.id = n.team_id AND (
              t.is_owners
              OR t.privileges && '{read-workspaces,read-projects,manage-workspaces,manage-projects,manage-policies,manage-policy-overrides}'
              OR EXISTS (SELECT FROM grants WHERE team_id = t.id AND (workspace_id = w.id OR project_id = w.project_id)))));

CREATE OR REPLACE VIEW workspace_status AS
    SELECT w.id AS workspace_id,
           (SELECT resources FROM state_versions WHERE id = w.state_version_id) AS resources,
           (SELECT created_at FROM state_versions WHERE id = w.state_version_id) AS state_created_at,
           EXISTS (SELECT FROM recovery_candidates
                   WHERE workspace_id = w.id AND promoted_at IS NULL AND resources IS DISTINCT FROM 0)
               AS has_recovery_candidates,
           (SELECT count(*) FROM findings WHERE workspace_id = w.id AND is_open) AS open_findings,
           EXISTS (SELECT FROM findings WHERE workspace_id = w.id AND is_pausing) AS is_paused,
           (SELECT resources_drifted > 0 AND baseline_run_id = w.baseline_run_id FROM assessments
            WHERE workspace_id = w.id ORDER BY created_at DESC LIMIT 1) AS is_drifted,
           -- This may be true in vain. It only spares most changes of a run the query of `workspace_notifications`.
           EXISTS (SELECT FROM notifications WHERE workspace_id = w.id AND enabled)
               OR EXISTS (SELECT FROM notifications WHERE workspace_id IS NULL AND organization_id = w.organization_id AND enabled)
               AS has_notifications,
           -- The nil id stands for the servers' local executors.
           (SELECT engines -> w.engine FROM executors
            WHERE pool_id = coalesce(w.pool_id, '00000000-0000-0000-0000-000000000000')
            ORDER BY last_seen_at DESC LIMIT 1) AS installed_versions
    FROM workspaces w;

-- Whether the token's holder has been told by email that it expires soon.
ALTER TABLE tokens ADD is_reminded boolean NOT NULL DEFAULT false;

ALTER TABLE runs ADD cost_estimate jsonb;

CREATE TABLE run_tasks (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL,
    url text NOT NULL,
    sealed_key bytea NOT NULL,
    enabled boolean NOT NULL,
    -- A global task runs in every workspace, at these stages and this level.
    is_global boolean NOT NULL,
    stages text[] NOT NULL,
    level text NOT NULL
);
CREATE UNIQUE INDEX run_tasks_by_name ON run_tasks (organization_id, lower(name));

CREATE TABLE workspace_tasks (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    task_id uuid NOT NULL REFERENCES run_tasks ON DELETE CASCADE,
    stages text[] NOT NULL,
    level text NOT NULL,
    overridable boolean NOT NULL,
    UNIQUE (workspace_id, task_id)
);
CREATE INDEX workspace_tasks_by_task ON workspace_tasks (task_id);

-- A run gets its stages and their results when it is created, because the CLIs read that list only once.
CREATE TABLE task_stages (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    stage text NOT NULL,
    status text NOT NULL DEFAULT 'pending',
    overridden_by text,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    updated_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (run_id, stage)
);

CREATE TABLE task_results (
    id uuid PRIMARY KEY,
    stage_id uuid NOT NULL REFERENCES task_stages ON DELETE CASCADE,
    -- These describe the task as it was when the run was created. It may have been deleted since.
    task_id uuid NOT NULL,
    workspace_task_id uuid,
    task_name text NOT NULL,
    task_url text NOT NULL,
    level text NOT NULL,
    overridable boolean NOT NULL,
    status text NOT NULL DEFAULT 'pending',
    message text NOT NULL DEFAULT '',
    url text NOT NULL DEFAULT '',
    -- Whether the task has taken the request.
    is_called boolean NOT NULL DEFAULT false,
    attempts integer NOT NULL DEFAULT 0,
    deadline timestamptz,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX task_results_by_stage ON task_results (stage_id);
CREATE INDEX open_task_results ON task_results (task_id) WHERE status IN ('pending', 'running');

CREATE TABLE task_outcomes (
    id uuid PRIMARY KEY,
    result_id uuid NOT NULL REFERENCES task_results ON DELETE CASCADE,
    -- The task's own name for the outcome, which need not be unique.
    key text NOT NULL,
    description text NOT NULL,
    url text NOT NULL,
    tags jsonb NOT NULL,
    -- Encrypted, since a scanner quotes the code.
    sealed_body bytea NOT NULL
);
CREATE INDEX task_outcomes_by_result ON task_outcomes (result_id);

CREATE OR REPLACE VIEW run_context AS
    SELECT r.id AS run_id,
           (SELECT id FROM policy_checks WHERE run_id = r.id) AS policy_check_id,
           (SELECT status FROM policy_checks WHERE run_id = r.id) AS policy_check_status,
           (SELECT number FROM pull_requests WHERE id = r.pull_request_id) AS pull_request_number,
           ARRAY(SELECT u.username FROM merge_approvals a JOIN users u ON u.id = a.user_id
                 JOIN workspaces w ON w.id = r.workspace_id
                 WHERE a.run_id = r.id AND (may_approve(u.id, w.id, NULL) OR may_approve(u.id, w.id, w.approval_team_id))
                 ORDER BY a.created_at) AS merge_approvers,
           (SELECT url FROM pull_requests WHERE id = r.pull_request_id) AS pull_request_url,
           (SELECT head_branch FROM pull_requests WHERE id = r.pull_request_id) AS pull_request_branch
    FROM runs r;

CREATE VIEW run_task_stages AS SELECT run_id, id, stage, status FROM task_stages;

DROP INDEX runs_to_decide;
CREATE INDEX runs_to_decide ON runs (position)
    WHERE status IN ('planned', 'planned_and_saved', 'policy_override', 'post_plan_awaiting_decision');

CREATE OR REPLACE FUNCTION run_condition(run_status text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN run_status IS NULL THEN 'no-run'
                WHEN run_status IN ('applied', 'planned_and_finished') THEN 'succeeded'
                WHEN run_status IN ('planned', 'planned_and_saved', 'policy_override', 'post_plan_awaiting_decision') THEN 'waiting'
                WHEN run_status = 'errored' THEN 'errored'
                WHEN run_status IN ('canceled', 'discarded') THEN 'stopped'
                ELSE 'running' END;

-- The ids of the objects that may be older than ids of 16 characters. The API shows only the start of such an id, and
-- finds the rest here. Tables that are created from now on do not belong in it.
DO $$
BEGIN
    EXECUTE 'CREATE VIEW long_ids AS ' || (
        SELECT string_agg(format('SELECT id FROM %s', k.conrelid::regclass), ' UNION ALL ' ORDER BY k.conrelid::regclass::text)
        FROM pg_constraint k JOIN pg_attribute a ON a.attrelid = k.conrelid AND k.conkey = ARRAY[a.attnum]
        WHERE k.contype = 'p' AND k.connamespace = current_schema()::regnamespace AND a.attname = 'id' AND a.atttypid = 'uuid'::regtype
          AND k.conrelid::regclass::text NOT IN ('blobs', 'run_tasks', 'workspace_tasks', 'task_stages', 'task_results', 'task_outcomes'));
END $$;

-- HCP Terraform's clients expect to read these two back. They have no effect, since the server evaluates all policies.
ALTER TABLE policy_sets ADD agent_enabled boolean NOT NULL DEFAULT true, ADD tool_version text NOT NULL DEFAULT '';
