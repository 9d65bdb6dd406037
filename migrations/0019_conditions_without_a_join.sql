-- The workspace list counts and filters by conditions. A workspace has exactly one that describes its current run. That
-- one comes from a function, since a view of all workspaces would have to be joined to them again.
CREATE FUNCTION run_condition(run_status text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN run_status IS NULL THEN 'no-run'
                WHEN run_status IN ('applied', 'planned_and_finished') THEN 'succeeded'
                WHEN run_status IN ('planned', 'planned_and_saved', 'policy_override') THEN 'waiting'
                WHEN run_status = 'errored' THEN 'errored'
                WHEN run_status IN ('canceled', 'discarded') THEN 'stopped'
                ELSE 'running' END;

DROP VIEW workspace_conditions;
-- A workspace has each of these at most once.
CREATE VIEW other_conditions AS
    SELECT DISTINCT workspace_id, 'saved' AS condition FROM runs WHERE status = 'planned_and_saved'
    UNION ALL SELECT workspace_id, 'locked' FROM locks WHERE kind <> 'run'
    UNION ALL SELECT workspace_id, 'held' FROM locks WHERE kind = 'hold'
    UNION ALL SELECT DISTINCT workspace_id, 'findings' FROM findings WHERE is_open
    UNION ALL SELECT workspace_id, 'drifted' FROM workspace_status
              WHERE workspace_id IN (SELECT workspace_id FROM assessments WHERE resources_drifted > 0) AND is_drifted;
