-- Each other workspace whose outputs a run has read. `position` is that of the source's newest state at the time.
CREATE TABLE output_reads (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    source_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    position bigint NOT NULL,
    is_from_own_backend boolean NOT NULL,
    PRIMARY KEY (run_id, source_id)
);
CREATE INDEX output_reads_by_source ON output_reads (source_id);

ALTER TABLE runs ADD COLUMN output_uses jsonb, ADD COLUMN downstream jsonb;

-- The workspace's own code reads the source's outputs. `outputs` is NULL if the code does not show which. The positions
-- are those of the source's newest state that the workspace has planned against, and that it has applied.
CREATE TABLE observed_dependencies (
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    source_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    outputs text[],
    is_from_own_backend boolean NOT NULL,
    planned_position bigint NOT NULL,
    applied_position bigint NOT NULL,
    PRIMARY KEY (workspace_id, source_id)
);
CREATE INDEX observed_dependencies_by_source ON observed_dependencies (source_id);

-- The position of the last state that changed each output. It is kept only for a workspace that has readers.
CREATE TABLE output_changes (
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    name text NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (workspace_id, name)
);

-- A dependency counts while both workspaces exist, and the reader can still read.
CREATE VIEW current_dependencies AS
SELECT d.* FROM observed_dependencies d JOIN workspaces s ON s.id = d.source_id JOIN workspaces r ON r.id = d.workspace_id
WHERE s.deleted_at IS NULL AND r.deleted_at IS NULL AND (d.is_from_own_backend
    OR (SELECT true FROM workspaces_with_shared_state WHERE workspace_id = d.source_id AND consumer_id = d.workspace_id));

-- A row for each output that has changed since its reader last applied it.
CREATE VIEW outdated_reads AS
SELECT d.workspace_id, d.source_id, d.planned_position, c.position FROM current_dependencies d
JOIN output_changes c ON c.workspace_id = d.source_id AND c.position > d.applied_position AND coalesce(c.name = ANY(d.outputs), true);

-- What a plan does to the outputs. The values are deleted once no preview needs them.
CREATE TABLE planned_outputs (
    run_id uuid PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    changes jsonb NOT NULL,
    sealed_values bytea
);

-- The preview `run_id` reads the outputs that `source_run_id` has planned, in place of the source's state.
CREATE TABLE preview_inputs (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    source_id uuid NOT NULL,
    source_run_id uuid NOT NULL,
    PRIMARY KEY (run_id, source_id)
);

-- What a run's plan does to a workspace that reads its outputs. `refusal` says why its preview could not be started.
-- `first_name` is the name that the workspace had then, which a policy's message may quote.
CREATE TABLE downstream_effects (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    first_name text NOT NULL,
    effect jsonb NOT NULL,
    removed_outputs text[] NOT NULL DEFAULT '{}',
    preview_id uuid REFERENCES runs ON DELETE SET NULL,
    refusal text,
    PRIMARY KEY (run_id, workspace_id)
);
CREATE INDEX downstream_effects_by_workspace ON downstream_effects (workspace_id);
CREATE INDEX downstream_effects_by_preview ON downstream_effects (preview_id) WHERE preview_id IS NOT NULL;
CREATE INDEX downstream_effects_with_removals ON downstream_effects (workspace_id) WHERE removed_outputs <> '{}';

CREATE VIEW readers_of_removed_outputs AS SELECT workspace_id FROM downstream_effects WHERE removed_outputs <> '{}';

CREATE VIEW all_dependencies AS
SELECT workspace_id, source_id FROM run_triggers UNION ALL SELECT workspace_id, source_id FROM observed_dependencies;

-- Like `upstream_of` and `downstream_of`, but through observed dependencies too, which can form circles.
CREATE FUNCTION all_upstream_of(uuid) RETURNS SETOF uuid LANGUAGE sql STABLE ROWS 5 AS $$
    WITH RECURSIVE found (id) AS (
        SELECT source_id FROM all_dependencies WHERE workspace_id = $1
        UNION SELECT next.source_id FROM found, LATERAL (SELECT source_id FROM all_dependencies WHERE workspace_id = found.id OFFSET 0) next
    ) SELECT id FROM found
$$;

CREATE FUNCTION all_downstream_of(uuid) RETURNS SETOF uuid LANGUAGE sql STABLE ROWS 5 AS $$
    WITH RECURSIVE found (id) AS (
        SELECT workspace_id FROM all_dependencies WHERE source_id = $1
        UNION SELECT next.workspace_id FROM found, LATERAL (SELECT workspace_id FROM all_dependencies WHERE source_id = found.id OFFSET 0) next
    ) SELECT id FROM found
$$;

-- The workspaces whose runs go before this one's. Within a circle only run triggers count, since they form none. So no
-- two workspaces wait for each other.
CREATE FUNCTION ordered_before(uuid) RETURNS SETOF uuid LANGUAGE sql STABLE ROWS 5 AS $$
    SELECT id FROM (
        (SELECT * FROM all_upstream_of($1) EXCEPT SELECT * FROM all_downstream_of($1)) UNION SELECT * FROM upstream_of($1)
    ) found (id) WHERE EXISTS (SELECT FROM all_dependencies WHERE workspace_id = $1)
$$;

-- A mere reader does not wait for a run that waits for a pull request, since that pull request may need the reader's queue.
CREATE OR REPLACE VIEW upstream_runs AS
SELECT r.id AS run_id, u.id, u.workspace_id, u.status,
       (u.finished_at IS NULL OR EXISTS (SELECT FROM ended_runs WHERE run_id = u.id))
           AND (u.workspace_id IN (SELECT upstream_of(r.workspace_id)) OR NOT EXISTS (SELECT FROM runs_behind_pull_requests WHERE run_id = u.id))
           AS is_awaited,
       u.workspace_id IN (SELECT upstream_of(r.workspace_id)) AS is_by_run_trigger
FROM runs r, LATERAL ordered_before(r.workspace_id) upstream (id), LATERAL (
    SELECT id, workspace_id, status, finished_at FROM runs WHERE wave = r.wave AND workspace_id = upstream.id ORDER BY position DESC LIMIT 1
) u;
