-- One operation on many workspaces, which a task carries out with the rights of the user who asked for it.
CREATE TABLE bulk_actions (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    -- The user, and the session or token with which they asked.
    credential jsonb NOT NULL,
    operation jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX bulk_actions_by_organization ON bulk_actions (organization_id);

CREATE TABLE bulk_action_items (
    bulk_action_id uuid NOT NULL REFERENCES bulk_actions ON DELETE CASCADE,
    position bigint NOT NULL,
    -- These two are no foreign keys, so that deleting a workspace or a run never waits for a bulk action.
    workspace_id uuid NOT NULL,
    run_id uuid,
    status text NOT NULL DEFAULT 'pending',
    detail text NOT NULL DEFAULT '',
    PRIMARY KEY (bulk_action_id, position)
);
CREATE INDEX bulk_action_items_pending ON bulk_action_items (bulk_action_id, position) WHERE status = 'pending';

-- What the workspace list counts and filters by. A workspace has each condition at most once, and exactly one of those
-- that describe its current run.
CREATE VIEW workspace_conditions AS
    SELECT id AS workspace_id,
           CASE WHEN run_status IS NULL THEN 'no-run'
                WHEN run_status IN ('planned', 'planned_and_saved', 'policy_override') THEN 'waiting'
                WHEN run_status = 'errored' THEN 'errored'
                WHEN run_status IN ('applied', 'planned_and_finished') THEN 'succeeded'
                WHEN run_status IN ('canceled', 'discarded') THEN 'stopped'
                ELSE 'running' END AS condition
    FROM workspaces
    UNION ALL SELECT DISTINCT workspace_id, 'saved' FROM runs WHERE status = 'planned_and_saved'
    UNION ALL SELECT workspace_id, 'locked' FROM locks WHERE kind <> 'run'
    UNION ALL SELECT workspace_id, 'held' FROM locks WHERE kind = 'hold'
    UNION ALL SELECT DISTINCT workspace_id, 'findings' FROM findings WHERE is_open
    UNION ALL SELECT workspace_id, 'drifted' FROM workspace_status
              WHERE workspace_id IN (SELECT workspace_id FROM assessments WHERE resources_drifted > 0) AND is_drifted;

-- The history keeps the name of a user who has been deleted. Each of these columns is null while its user exists.
ALTER TABLE runs ADD COLUMN deleted_creator text, ADD COLUMN deleted_confirmer text;
ALTER TABLE comments ADD COLUMN deleted_author text;
ALTER TABLE state_versions ADD COLUMN deleted_creator text;

CREATE FUNCTION keep_name_of_deleted_user() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    shown text := OLD.username || ' (deleted)';
BEGIN
    UPDATE runs SET deleted_creator = shown WHERE created_by = OLD.id;
    -- A confirmation counts only while its user may apply, so only one that has led to an apply is kept.
    UPDATE runs SET deleted_confirmer = shown WHERE confirmed_by = OLD.id AND timestamps ? 'applying';
    UPDATE comments SET deleted_author = shown WHERE user_id = OLD.id;
    UPDATE state_versions SET deleted_creator = shown WHERE created_by = OLD.id;
    RETURN OLD;
END $$;
CREATE TRIGGER keep_name BEFORE DELETE ON users FOR EACH ROW EXECUTE FUNCTION keep_name_of_deleted_user();
