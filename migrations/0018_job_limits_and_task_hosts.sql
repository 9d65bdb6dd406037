-- The limits for the pool's jobs. A limit that is 0 or missing is left to each executor.
ALTER TABLE pools ADD COLUMN job_limits jsonb NOT NULL DEFAULT '{}';
-- The executor's own limits, and how it enforces them. Null for an executor that has none.
ALTER TABLE executors ADD COLUMN job_limits jsonb;

-- The host and any port of the address. It is empty for a local path.
ALTER TABLE repositories ADD COLUMN host text NOT NULL GENERATED ALWAYS AS (lower(coalesce(
    substring(address FROM '^[A-Za-z+]+://(?:[^/]*@)?([^/]*)'),
    substring(address FROM '^(?:[^/@]*@)?([^/:]*):'),
    ''))) STORED;

-- The outside host that the task waits for, if it is known.
ALTER TABLE tasks ADD COLUMN host text NOT NULL DEFAULT '';
UPDATE tasks t SET host = r.host FROM repositories r WHERE t.kind = 'repository' AND r.id = t.object_id;
