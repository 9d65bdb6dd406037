-- Each variable that reaches a workspace. Of several with one key, the lowest rank wins: priority sets from the widest
-- to the narrowest, the workspace's own, then other sets from the narrowest.
CREATE VIEW workspace_variables AS
    SELECT v.workspace_id, v.id, v.owner_id, v.set_id, v.key, v.category, v.sealed_value, v.hcl, v.sensitive, v.description,
           '' AS set_name, false AS priority, 4 AS rank
    FROM variables v WHERE v.workspace_id IS NOT NULL
    UNION ALL
    SELECT w.id, v.id, v.owner_id, v.set_id, v.key, v.category, v.sealed_value, v.hcl, v.sensitive, v.description,
           s.name, s.priority,
           CASE WHEN s.priority THEN CASE WHEN s.global THEN 1 WHEN p.set_id IS NOT NULL THEN 2 ELSE 3 END
                ELSE CASE WHEN s.global THEN 7 WHEN n.set_id IS NOT NULL THEN 5 ELSE 6 END END
    FROM workspaces w JOIN variable_sets s ON s.organization_id = w.organization_id
    LEFT JOIN variable_set_projects p ON p.set_id = s.id AND p.project_id = w.project_id
    LEFT JOIN variable_set_workspaces n ON n.set_id = s.id AND n.workspace_id = w.id
    JOIN variables v ON v.set_id = s.id
    WHERE s.global OR p.set_id IS NOT NULL OR n.set_id IS NOT NULL;

-- Secrets that a workspace's states and plans may hold, beside the present values of its sensitive variables.
CREATE TABLE remembered_secrets (
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    -- The id that `sealed_value` is bound to. For a former value of a variable, that is the variable's.
    sealed_for uuid NOT NULL,
    sealed_value bytea NOT NULL,
    -- Empty for a secret that was found in a state.
    key text NOT NULL,
    category text NOT NULL,
    hcl boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE UNIQUE INDEX remembered_secrets_by_workspace ON remembered_secrets (workspace_id, sha256(sealed_value));

-- From a restore until an administrator resumes, no run applies by itself.
ALTER TABLE installation ADD awaits_resume boolean NOT NULL DEFAULT false;

ALTER TABLE runs
    -- For a destroy that the clock started: when it should have happened.
    ADD due_at timestamptz,
    -- For a module workspace: the `.terraform.lock.hcl` that its plan used.
    ADD lock_file text,
    -- For the code's own backend: how many managed resources its apply leaves.
    ADD resources_after integer;

ALTER TABLE workspaces
    ADD lock_file text NOT NULL DEFAULT '',
    -- As of the last apply against the code's own backend. Null if that is not known.
    ADD own_backend_resources integer,
    -- An auto-destroy that was due at the first time has been put off to the second, because the workspace was locked.
    ADD destroy_first_due_at timestamptz,
    ADD destroy_put_off_to timestamptz;

UPDATE workspaces w SET own_backend_resources = 0
WHERE (SELECT status = 'applied' AND spec -> 'options' @> '{"destroy": true}' AND spec -> 'options' -> 'targets' = '[]'
       FROM runs WHERE workspace_id = w.id AND spec ->> 'state_backend' = 'own' AND timestamps ? 'applying'
       ORDER BY position DESC LIMIT 1);

-- A label that was changed, and has not been applied yet.
UPDATE workspaces w SET module = w.module || jsonb_build_object('former_names', jsonb_build_array(r.spec #> '{code,module,name}'))
FROM runs r WHERE r.id = w.baseline_run_id AND r.spec #> '{code,module,name}' <> w.module -> 'name';

-- The kind of a run, as `filter[operation]` names it.
CREATE FUNCTION run_operation(plan_only boolean, save_plan boolean, spec jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN plan_only THEN 'plan_only'
                WHEN save_plan THEN 'save_plan'
                WHEN spec -> 'options' @> '{"refresh_only": true}' THEN 'refresh_only'
                WHEN spec -> 'options' @> '{"destroy": true}' THEN 'destroy'
                WHEN spec -> 'options' @> '{"allow_empty_apply": true}' THEN 'empty_apply'
                ELSE 'plan_and_apply' END
$$;

-- The newest run that existed when auto-apply was last turned off, or the workspace's code was last set to something else.
ALTER TABLE workspaces ADD outdated_run_position bigint;
-- The module that the workspace ran before its module was cleared. A later one takes over its resources.
ALTER TABLE workspaces ADD cleared_module jsonb;
