-- Patterns of the repositories that runs may fetch besides their own. An empty list allows none.
ALTER TABLE connections ADD fetchable text[] NOT NULL DEFAULT '{}';
-- Runs could fetch whatever `allowed` matched, and an empty `allowed` matches everything.
UPDATE connections SET fetchable = CASE WHEN allowed = '{}' THEN '{**}' ELSE allowed END;

-- The repositories that a run asked for and did not get, because they were not on that list.
CREATE TABLE refused_fetches (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    connection_id uuid NOT NULL REFERENCES connections ON DELETE CASCADE,
    -- The host's name for the repository, and the address by which the run asked for it.
    name text NOT NULL,
    address text NOT NULL,
    PRIMARY KEY (run_id, name)
);
CREATE INDEX refused_fetches_by_connection ON refused_fetches (connection_id);

-- It is not known which of the stored refusals came from a private address.
UPDATE notices SET answer = '' WHERE code IS NOT NULL AND NOT is_delivered;

-- Every change from outside is one that comes back by itself after each apply, so a repair would not help.
ALTER TABLE assessments ADD would_loop boolean NOT NULL DEFAULT false;

-- Why the workspace's latest automatic drift check could not start. The next check that starts deletes the row.
CREATE TABLE refused_checks (
    workspace_id uuid PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    -- The workspace's baseline at the time. The reason says nothing about a later one.
    baseline_run_id uuid,
    reason text NOT NULL
);

CREATE INDEX runs_that_check_drift ON runs (workspace_id, position) WHERE origin = 'drift-check';

-- What is known about a workspace's drift, as one of the words of `furrow_core::drift::Status`. `detail` explains the
-- status, and `assessment_id` is the latest result, if that is about the code that is applied now.
CREATE FUNCTION drift_status(workspace uuid) RETURNS TABLE (status text, detail text, assessment_id uuid)
LANGUAGE sql STABLE AS $$
    SELECT verdict.status, verdict.detail, a.id
    FROM workspaces w
    LEFT JOIN LATERAL (SELECT * FROM assessments WHERE workspace_id = w.id ORDER BY created_at DESC LIMIT 1) latest ON true
    LEFT JOIN assessments a ON a.id = latest.id AND a.baseline_run_id = w.baseline_run_id
    LEFT JOIN refused_checks refused
        ON refused.workspace_id = w.id AND refused.baseline_run_id IS NOT DISTINCT FROM w.baseline_run_id
    LEFT JOIN LATERAL (
        SELECT created_at, finished_at, status FROM runs WHERE workspace_id = w.id AND origin = 'drift-check'
        ORDER BY position DESC LIMIT 1
    ) last_check ON true
    CROSS JOIN LATERAL (
        SELECT w.assess_at IS NOT NULL
            OR EXISTS (SELECT FROM schedules WHERE workspace_id = w.id AND operation = 'drift-check' AND next_at IS NOT NULL) AS are_on,
            w.baseline_run_id IS NULL AND w.run_status IS NOT DISTINCT FROM 'applying' AS await_apply
    ) checks
    CROSS JOIN LATERAL (
        SELECT status, detail FROM (VALUES
            (1, a.resources_drifted > 0, 'drifted', coalesce('The latest check failed: ' || a.error || '.', '')),
            (2, a.error IS NOT NULL, 'failed', a.error || '.'),
            (3, checks.await_apply, 'unchecked', 'A run is applying.'),
            (4, checks.are_on AND w.baseline_run_id IS NULL, 'cannot-start',
             'There is nothing to compare with until a run has applied in full, or has found nothing to do.'),
            (5, checks.are_on AND refused.reason IS NOT NULL, 'cannot-start', refused.reason),
            (6, last_check.finished_at IS NULL AND last_check.created_at < now() - interval '1 hour', 'cannot-start',
             'A check has been waiting or running for over an hour, and no other starts until it ends.'),
            (7, a.checks_failed > 0, 'checks-failing', 'Check blocks or conditions that fail: ' || a.checks_failed || '.'),
            (8, latest.id IS NULL, 'unchecked', 'No check has given a result yet.'),
            (9, a.id IS NULL, 'unchecked', 'It has not been checked since its last run or change of state.'),
            (10, last_check.status IN ('canceled', 'discarded'), 'unchecked', 'The latest check was stopped.'),
            (11, NOT checks.are_on AND a.created_at < now() - interval '1 day', 'unchecked',
             'Drift checks are off, and the last one is over a day old.'),
            (12, true, 'clean', '')
        ) rules (rank, holds, status, detail) WHERE holds ORDER BY rank LIMIT 1
    ) verdict
    WHERE w.id = workspace
$$;
