-- A copy is the state in the code's own backend, as a run last read it. It is not part of the workspace's history.
ALTER TABLE state_versions ADD is_copy boolean NOT NULL DEFAULT false;
ALTER TABLE workspaces ADD backend_copy_id uuid REFERENCES state_versions ON DELETE SET NULL;
CREATE INDEX workspaces_by_backend_copy ON workspaces (backend_copy_id) WHERE backend_copy_id IS NOT NULL;

CREATE VIEW backend_copies AS SELECT id, resources FROM state_versions WHERE is_copy;

-- The serial that the code's own backend had when its state was last moved into Furrow.
ALTER TABLE workspaces ADD moved_serial bigint;

ALTER TABLE runs ADD test_results jsonb;

CREATE OR REPLACE FUNCTION run_operation(plan_only boolean, save_plan boolean, spec jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN spec -> 'options' ->> 'tests' IS NOT NULL THEN 'test'
                WHEN spec -> 'options' ->> 'state_operation' IS NOT NULL THEN 'state_operation'
                WHEN plan_only THEN 'plan_only'
                WHEN save_plan THEN 'save_plan'
                WHEN spec -> 'options' @> '{"refresh_only": true}' THEN 'refresh_only'
                WHEN spec -> 'options' @> '{"destroy": true}' THEN 'destroy'
                WHEN spec -> 'options' @> '{"allow_empty_apply": true}' THEN 'empty_apply'
                ELSE 'plan_and_apply' END
$$;
