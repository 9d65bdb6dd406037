-- One queue for all background work. Executors' jobs have a queue of their own.
CREATE TABLE tasks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- This is no foreign key. One would lock the organization's row after a workspace's, and so deadlock with deleting
    -- the organization.
    organization_id uuid NOT NULL,
    kind text NOT NULL,
    -- The repository, run or notification. A task whose object has been deleted ends without doing anything.
    object_id uuid NOT NULL,
    detail jsonb NOT NULL DEFAULT '{}',
    is_low_priority boolean NOT NULL DEFAULT false,
    due_at timestamptz NOT NULL DEFAULT now(),
    -- How often a server has claimed it.
    attempts integer NOT NULL DEFAULT 0,
    lease uuid,
    leased_until timestamptz
);
CREATE INDEX tasks_by_time ON tasks (kind, due_at);
CREATE INDEX tasks_by_object ON tasks (object_id);
-- Two servers that claim tasks for the same object at the same moment collide here.
CREATE UNIQUE INDEX tasks_leased ON tasks (kind, object_id) WHERE lease IS NOT NULL;

INSERT INTO tasks (organization_id, kind, object_id, detail, is_low_priority, due_at, attempts)
    SELECT r.organization_id, 'repository', r.id, t.task, t.task ->> 'kind' = 'poll', t.due_at, t.attempts
    FROM outbox t JOIN repositories r ON r.id = t.repository_id ORDER BY t.id;
INSERT INTO tasks (organization_id, kind, object_id, due_at, attempts)
    SELECT organization_id, 'check-policies', run_id, created_at, attempts FROM policy_checks WHERE status = 'queued';
INSERT INTO tasks (organization_id, kind, object_id)
    SELECT DISTINCT organization_id, 'notify', notification_id FROM notices WHERE due_at IS NOT NULL;
INSERT INTO tasks (organization_id, kind, object_id, due_at)
    SELECT w.organization_id, 'start-dependents', e.run_id, e.due_at
    FROM ended_runs e JOIN runs r ON r.id = e.run_id JOIN workspaces w ON w.id = r.workspace_id;

DROP TABLE outbox;
ALTER TABLE repositories DROP COLUMN lease, DROP COLUMN leased_until;
DROP INDEX policy_checks_queued;
ALTER TABLE policy_checks DROP COLUMN organization_id, DROP COLUMN attempts, DROP COLUMN leased_until;
ALTER TABLE notices DROP COLUMN organization_id, DROP COLUMN leased_until;
ALTER TABLE ended_runs DROP COLUMN due_at;

-- A crate reads the tables of a crate above it only through views, such as those below.

-- For the names in audit entries.
CREATE VIEW organization_names AS SELECT id, name FROM organizations;
CREATE VIEW workspace_names AS SELECT id, name, organization_id FROM workspaces;

CREATE VIEW workspace_locks AS
    SELECT workspace_id, kind, run_id, user_id, engine_lock_id, reason, created_at FROM locks;

-- What runs and automation know of a workspace. Postgres computes only the columns that a query uses.
CREATE VIEW workspace_status AS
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
           EXISTS (SELECT FROM notifications WHERE workspace_id = w.id AND enabled) AS has_notifications,
           -- The nil id stands for the servers' local executors.
           (SELECT engines -> w.engine FROM executors
            WHERE pool_id = coalesce(w.pool_id, '00000000-0000-0000-0000-000000000000')
            ORDER BY last_seen_at DESC LIMIT 1) AS installed_versions
    FROM workspaces w;

CREATE VIEW open_runs AS
    SELECT id, workspace_id, pool_id, repository_id, has_changes FROM runs WHERE finished_at IS NULL;

-- What uses a repository, other than workspaces.
CREATE VIEW repository_uses AS
    SELECT repository_id, 'module' AS kind, name FROM modules
    UNION ALL SELECT repository_id, 'policy set', name FROM policy_sets
    UNION ALL SELECT repository_id, 'discovery rule', '' FROM discovery_rules;

CREATE VIEW scheduled_workflows AS SELECT workspace_id, workflow_id FROM schedules;

-- What policies and pull requests know of a run.
CREATE VIEW run_context AS
    SELECT r.id AS run_id,
           (SELECT id FROM policy_checks WHERE run_id = r.id) AS policy_check_id,
           (SELECT status FROM policy_checks WHERE run_id = r.id) AS policy_check_status,
           (SELECT number FROM pull_requests WHERE id = r.pull_request_id) AS pull_request_number,
           ARRAY(SELECT u.username FROM merge_approvals a JOIN users u ON u.id = a.user_id
                 JOIN workspaces w ON w.id = r.workspace_id
                 WHERE a.run_id = r.id AND (may_approve(u.id, w.id, NULL) OR may_approve(u.id, w.id, w.approval_team_id))
                 ORDER BY a.created_at) AS merge_approvers
    FROM runs r;
