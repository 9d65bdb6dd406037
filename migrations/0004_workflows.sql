CREATE TABLE workflows (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL,
    -- The YAML as it was typed, and what runs copy.
    source text NOT NULL,
    compiled jsonb NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX workflows_by_name ON workflows (organization_id, lower(name));

ALTER TABLE workspaces
    ADD workflow_id uuid REFERENCES workflows DEFERRABLE INITIALLY DEFERRED,
    ADD convergence_check boolean NOT NULL DEFAULT false,
    ADD drift_repair boolean NOT NULL DEFAULT false,
    -- When the next drift check is due. Null if they are off.
    ADD assess_at timestamptz,
    -- The run whose code is what exists: the last, if it applied in full or found nothing to do.
    ADD baseline_run_id uuid REFERENCES runs ON DELETE SET NULL,
    ADD auto_destroy_at timestamptz,
    -- The `auto_destroy_at` of which people have been reminded.
    ADD reminded_of timestamptz,
    -- The inactivity after which it is destroyed: as it was typed, and in hours.
    ADD idle_time text,
    ADD idle_hours integer;
CREATE INDEX workspaces_by_workflow ON workspaces (workflow_id) WHERE workflow_id IS NOT NULL;
CREATE INDEX workspaces_by_baseline ON workspaces (baseline_run_id) WHERE baseline_run_id IS NOT NULL;
CREATE INDEX workspaces_to_assess ON workspaces (assess_at) WHERE assess_at IS NOT NULL AND deleted_at IS NULL;
CREATE INDEX workspaces_to_destroy ON workspaces (auto_destroy_at) WHERE auto_destroy_at IS NOT NULL AND deleted_at IS NULL;
UPDATE workspaces w SET baseline_run_id = r.id FROM runs r
WHERE r.id = w.current_run_id AND r.status IN ('applied', 'planned_and_finished')
  AND NOT r.spec -> 'options' @> '{"destroy": true}' AND NOT r.spec -> 'options' @> '{"refresh_only": true}';

ALTER TABLE runs
    -- Why it no longer applies by itself.
    ADD held_back text,
    -- Encrypted, since digests of values let short secrets be guessed. The first is dropped when the run ends.
    ADD sealed_intents bytea,
    ADD sealed_inputs bytea;
DROP INDEX runs_to_decide;
CREATE INDEX runs_to_decide ON runs (position) WHERE status IN ('planned', 'planned_and_saved', 'policy_override');

-- The approvals by teams that a run's workflow asks for, in their order.
CREATE TABLE gates (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    position integer NOT NULL,
    name text NOT NULL,
    team_id uuid NOT NULL,
    team text NOT NULL,
    -- The username, which outlives the user.
    passed_by text,
    user_id uuid,
    PRIMARY KEY (run_id, position)
);

CREATE TABLE run_reports (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    position integer NOT NULL,
    sealed_report bytea NOT NULL,
    PRIMARY KEY (run_id, position)
);

CREATE TABLE resource_histories (
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    address text NOT NULL,
    organization_id uuid NOT NULL,
    -- The resource's type, if its last change put back what had drifted. Only those can be another's rival.
    repaired_type text,
    applied_at timestamptz NOT NULL,
    -- A plan has left it alone since.
    has_settled boolean NOT NULL DEFAULT false,
    sealed_history bytea NOT NULL,
    PRIMARY KEY (workspace_id, address)
);
CREATE INDEX resource_histories_of_rivals ON resource_histories (organization_id, repaired_type, applied_at)
    WHERE repaired_type IS NOT NULL;

CREATE TABLE findings (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    address text NOT NULL,
    kind text NOT NULL,
    sealed_evidence bytea NOT NULL,
    rival_id uuid,
    rival_address text,
    -- Tells seeing the same event again from a new one.
    occurrence text NOT NULL,
    occurrences integer NOT NULL DEFAULT 1,
    -- The last few that have shown it, newest first.
    runs uuid[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    -- A later plan left the resource alone. It has stopped once that is true of its rival too.
    is_quiet boolean NOT NULL DEFAULT false,
    stopped_at timestamptz,
    -- Usernames.
    acknowledged_by text,
    muted_by text,
    is_pausing boolean NOT NULL
        GENERATED ALWAYS AS (kind <> 'never-converges' AND acknowledged_by IS NULL AND muted_by IS NULL) STORED,
    is_open boolean NOT NULL
        GENERATED ALWAYS AS (muted_by IS NULL AND (stopped_at IS NULL OR kind <> 'never-converges' AND acknowledged_by IS NULL)) STORED,
    UNIQUE (workspace_id, address, kind)
);

CREATE TABLE assessments (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    run_id uuid NOT NULL UNIQUE REFERENCES runs ON DELETE CASCADE,
    baseline_run_id uuid,
    -- Why the check failed.
    error text,
    resources_drifted integer NOT NULL,
    -- The first of those.
    addresses text[] NOT NULL,
    -- Whether the refresh found any of them changed or gone.
    is_from_outside boolean NOT NULL,
    checks_failed integer NOT NULL,
    -- What was done about it, or why nothing was.
    note text NOT NULL DEFAULT '',
    repair_run_id uuid,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX assessments_by_workspace ON assessments (workspace_id, created_at);

CREATE TABLE schedules (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    description text NOT NULL,
    cron text NOT NULL,
    time_zone text NOT NULL,
    operation text NOT NULL,
    workflow_id uuid REFERENCES workflows ON DELETE CASCADE,
    auto_apply boolean NOT NULL,
    enabled boolean NOT NULL,
    -- Null if it is off or will never fire again.
    next_at timestamptz,
    last_at timestamptz,
    -- The last that it has started.
    last_run_id uuid,
    -- Why the last tick started none.
    last_refusal text
);
CREATE INDEX schedules_by_workspace ON schedules (workspace_id);
CREATE INDEX schedules_by_workflow ON schedules (workflow_id) WHERE workflow_id IS NOT NULL;
CREATE INDEX schedules_due ON schedules (next_at) WHERE next_at IS NOT NULL;

CREATE TABLE policies (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL,
    -- Empty for the rule `deny` of the source's package.
    query text NOT NULL,
    level text NOT NULL,
    source text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX policies_by_name ON policies (organization_id, lower(name));

CREATE TABLE policy_sets (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL DEFAULT '',
    global boolean NOT NULL DEFAULT false,
    overridable boolean NOT NULL DEFAULT false,
    repository_id uuid REFERENCES repositories DEFERRABLE INITIALLY DEFERRED,
    identifier text NOT NULL DEFAULT '',
    reference text NOT NULL DEFAULT '',
    path text NOT NULL DEFAULT '',
    -- What was last read from the repository.
    commit_id text NOT NULL DEFAULT '',
    rules jsonb NOT NULL DEFAULT '[]',
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX policy_sets_by_name ON policy_sets (organization_id, lower(name));
CREATE INDEX policy_sets_by_repository ON policy_sets (repository_id) WHERE repository_id IS NOT NULL;

CREATE TABLE policy_set_links (
    set_id uuid NOT NULL REFERENCES policy_sets ON DELETE CASCADE,
    policy_id uuid REFERENCES policies ON DELETE CASCADE,
    project_id uuid REFERENCES projects ON DELETE CASCADE,
    workspace_id uuid REFERENCES workspaces ON DELETE CASCADE,
    excluded_id uuid REFERENCES workspaces ON DELETE CASCADE,
    CHECK (num_nonnulls(policy_id, project_id, workspace_id, excluded_id) = 1)
);
CREATE INDEX policy_set_links_by_set ON policy_set_links (set_id);

CREATE VIEW enforced_sets AS
    SELECT w.id AS workspace_id, s.id AS set_id
    FROM workspaces w JOIN policy_sets s ON s.organization_id = w.organization_id
    WHERE (s.global OR EXISTS (SELECT FROM policy_set_links WHERE set_id = s.id AND (workspace_id = w.id OR project_id = w.project_id)))
      AND NOT EXISTS (SELECT FROM policy_set_links WHERE set_id = s.id AND excluded_id = w.id)
      AND (s.repository_id IS NOT NULL OR EXISTS (SELECT FROM policy_set_links WHERE set_id = s.id AND policy_id IS NOT NULL));

CREATE TABLE policy_checks (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL UNIQUE REFERENCES runs ON DELETE CASCADE,
    organization_id uuid NOT NULL,
    status text NOT NULL DEFAULT 'queued',
    -- Encrypted, since a policy may quote the plan.
    sealed_evaluations bytea,
    overridden_by text,
    reason text,
    attempts integer NOT NULL DEFAULT 0,
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX policy_checks_queued ON policy_checks (created_at) WHERE status = 'queued';

CREATE TABLE notifications (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    name text NOT NULL,
    destination text NOT NULL,
    enabled boolean NOT NULL,
    triggers text[] NOT NULL,
    -- The address and the signing token.
    sealed_hook bytea NOT NULL,
    email_addresses text[] NOT NULL,
    user_ids uuid[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX notifications_by_workspace ON notifications (workspace_id);

-- The outbox of notifications, and their history.
CREATE TABLE notices (
    id uuid PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    notification_id uuid NOT NULL REFERENCES notifications ON DELETE CASCADE,
    organization_id uuid NOT NULL,
    notice jsonb NOT NULL,
    -- Null once it is delivered or given up.
    due_at timestamptz DEFAULT now(),
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    attempts integer NOT NULL DEFAULT 0,
    -- Of the last attempt.
    sent_at timestamptz,
    is_delivered boolean NOT NULL DEFAULT false,
    code integer,
    answer text NOT NULL DEFAULT '',
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX notices_by_notification ON notices (notification_id, position);
CREATE INDEX notices_due ON notices (notification_id, position) WHERE due_at IS NOT NULL;

-- Work that nobody waits for takes at most half of a pool's slots.
CREATE FUNCTION has_room_for(job_priority integer, pool uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (SELECT count(*) FROM jobs WHERE status = 'running' AND pool_id = pool AND priority >= job_priority)
         < (SELECT greatest(1, sum(slots) / 2) FROM connected_executors WHERE pool_id = pool AND phase = 'working')
$$;

-- Whether a run's workflow has an approval step without a team.
CREATE FUNCTION asks_for_confirmation(spec jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT spec @> '{"workflow": {"steps": [{"kind": "approval", "team": null}]}}'
$$;
