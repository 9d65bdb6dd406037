-- A `sealed_` column is encrypted under a key from `data_keys`; docs/storage.md has the format.

CREATE TABLE installation (
    id uuid PRIMARY KEY,
    -- Set once the blob store carries this installation's marker.
    store_marked boolean NOT NULL DEFAULT false,
    -- When a server last checked the leases. A gap means an outage.
    swept_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX installation_is_single ON installation ((true));

CREATE TABLE data_keys (
    generation integer PRIMARY KEY,
    wrapped bytea NOT NULL
);

CREATE TABLE blobs (
    id uuid PRIMARY KEY,
    sealed_key bytea NOT NULL,
    -- Null while a row refers to the blob.
    discard_after timestamptz DEFAULT now() + interval '1 day'
);
CREATE INDEX blobs_to_discard ON blobs (discard_after) WHERE discard_after IS NOT NULL;

-- A trigger, because most referring rows go by cascade. The delay lets downloads finish.
CREATE FUNCTION track_blob() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        UPDATE blobs SET discard_after = now() + interval '1 hour' WHERE id = OLD.blob_id;
    END IF;
    IF TG_OP <> 'DELETE' THEN
        UPDATE blobs SET discard_after = NULL WHERE id = NEW.blob_id;
    END IF;
    RETURN NULL;
END $$;

CREATE TABLE users (
    id uuid PRIMARY KEY,
    username text NOT NULL,
    password_hash text,
    site_admin boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX users_by_name ON users (lower(username));

CREATE TABLE tokens (
    id uuid PRIMARY KEY,
    user_id uuid NOT NULL REFERENCES users ON DELETE CASCADE,
    kind text NOT NULL,
    sha256 bytea NOT NULL UNIQUE,
    description text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz,
    expires_at timestamptz
);
CREATE INDEX tokens_by_user ON tokens (user_id);

CREATE TABLE organizations (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    email text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX organizations_by_name ON organizations (lower(name));

CREATE TABLE projects (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL,
    is_default boolean NOT NULL
);
CREATE UNIQUE INDEX projects_by_name ON projects (organization_id, lower(name));

CREATE TABLE pools (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX pools_by_name ON pools (organization_id, lower(name));

CREATE TABLE pool_tokens (
    id uuid PRIMARY KEY,
    pool_id uuid NOT NULL REFERENCES pools ON DELETE CASCADE,
    sha256 bytea NOT NULL UNIQUE,
    description text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz
);
CREATE INDEX pool_tokens_by_pool ON pool_tokens (pool_id);

CREATE TABLE executors (
    id uuid PRIMARY KEY,
    -- The nil UUID for a server's local executor.
    pool_id uuid NOT NULL,
    name text NOT NULL,
    version text NOT NULL,
    isolation text NOT NULL,
    slots integer NOT NULL,
    engines jsonb NOT NULL,
    phase text NOT NULL,
    last_seen_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX executors_by_pool ON executors (pool_id);
-- An executor reports every 15 seconds.
CREATE VIEW connected_executors AS
    SELECT id, pool_id, slots, phase FROM executors WHERE phase <> 'exited' AND last_seen_at > now() - interval '50 seconds';

CREATE TABLE workspaces (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL DEFAULT '',
    project_id uuid NOT NULL REFERENCES projects DEFERRABLE INITIALLY DEFERRED,
    tags jsonb NOT NULL DEFAULT '{}',
    engine text NOT NULL DEFAULT 'tofu',
    engine_version text NOT NULL DEFAULT '',
    -- What its latest run used.
    resolved_version text,
    -- Runs happen on people's own machines.
    is_local boolean NOT NULL DEFAULT false,
    terraform_workspace text NOT NULL DEFAULT '',
    global_remote_state boolean NOT NULL DEFAULT false,
    terragrunt boolean NOT NULL DEFAULT false,
    pool_id uuid REFERENCES pools ON DELETE SET NULL,
    repository text,
    reference text NOT NULL DEFAULT '',
    submodules boolean NOT NULL DEFAULT true,
    working_directory text NOT NULL DEFAULT '',
    state_backend text,
    -- A state of ours that is older than this no longer describes what exists.
    own_backend_applied_at timestamptz,
    -- When a person's lock was last taken from them. Their engine may still be running.
    lock_broken_at timestamptz,
    auto_apply boolean NOT NULL DEFAULT false,
    allow_destroy_plan boolean NOT NULL DEFAULT true,
    configuration_id uuid,
    current_run_id uuid,
    state_version_id uuid,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz
);
CREATE UNIQUE INDEX workspaces_by_name ON workspaces (organization_id, lower(name)) WHERE deleted_at IS NULL;
CREATE INDEX workspaces_by_project ON workspaces (project_id);
CREATE INDEX workspaces_by_pool ON workspaces (pool_id) WHERE pool_id IS NOT NULL;
CREATE INDEX workspaces_deleted ON workspaces (deleted_at) WHERE deleted_at IS NOT NULL;

CREATE TABLE state_consumers (
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    consumer_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    PRIMARY KEY (workspace_id, consumer_id)
);
CREATE INDEX state_consumers_by_consumer ON state_consumers (consumer_id);

CREATE TABLE configurations (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    -- These three are null until its bytes have arrived.
    blob_id uuid UNIQUE REFERENCES blobs,
    size bigint,
    sha256 bytea,
    speculative boolean NOT NULL,
    provisional boolean NOT NULL,
    auto_queue_runs boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX configurations_by_workspace ON configurations (workspace_id, created_at);
CREATE TRIGGER track_blob AFTER UPDATE OR DELETE ON configurations FOR EACH ROW EXECUTE FUNCTION track_blob();

CREATE TABLE variable_sets (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    description text NOT NULL DEFAULT '',
    global boolean NOT NULL DEFAULT false,
    priority boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX variable_sets_by_name ON variable_sets (organization_id, lower(name));

CREATE TABLE variable_set_workspaces (
    set_id uuid NOT NULL REFERENCES variable_sets ON DELETE CASCADE,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    PRIMARY KEY (set_id, workspace_id)
);
CREATE INDEX variable_sets_by_workspace ON variable_set_workspaces (workspace_id);

CREATE TABLE variable_set_projects (
    set_id uuid NOT NULL REFERENCES variable_sets ON DELETE CASCADE,
    project_id uuid NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (set_id, project_id)
);

CREATE TABLE variables (
    id uuid PRIMARY KEY,
    workspace_id uuid REFERENCES workspaces ON DELETE CASCADE,
    set_id uuid REFERENCES variable_sets ON DELETE CASCADE,
    owner_id uuid NOT NULL GENERATED ALWAYS AS (coalesce(workspace_id, set_id)) STORED,
    key text NOT NULL,
    category text NOT NULL,
    sealed_value bytea NOT NULL,
    hcl boolean NOT NULL,
    sensitive boolean NOT NULL,
    description text NOT NULL,
    UNIQUE (owner_id, category, key),
    CHECK (num_nonnulls(workspace_id, set_id) = 1)
);
CREATE INDEX variables_by_workspace ON variables (workspace_id);
CREATE INDEX variables_by_set ON variables (set_id);

CREATE TABLE runs (
    id uuid PRIMARY KEY,
    -- The order of the queue, whatever the servers' clocks say.
    position bigint GENERATED ALWAYS AS IDENTITY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    status text NOT NULL,
    -- When each status was last entered.
    timestamps jsonb NOT NULL DEFAULT '{}',
    message text NOT NULL,
    origin text NOT NULL,
    created_by uuid REFERENCES users ON DELETE SET NULL,
    confirmed_by uuid REFERENCES users ON DELETE SET NULL,
    configuration_id uuid REFERENCES configurations DEFERRABLE INITIALLY DEFERRED,
    plan_only boolean NOT NULL,
    save_plan boolean NOT NULL,
    auto_apply boolean NOT NULL,
    spec jsonb NOT NULL,
    -- Here and in `jobs`, the nil UUID stands for the local executors.
    pool_id uuid NOT NULL,
    -- Dropped when the run ends, so that a deleted secret does not live on here.
    sealed_variables bytea,
    binding jsonb,
    -- What the plan is made against.
    state_version_id uuid,
    -- Whether the CLI that started it has asked for its apply.
    cli_saw_apply boolean NOT NULL DEFAULT false,
    has_changes boolean NOT NULL DEFAULT false,
    problem jsonb,
    cancel_requested_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
CREATE INDEX runs_by_workspace ON runs (workspace_id, position);
CREATE INDEX runs_open ON runs (workspace_id, position) WHERE finished_at IS NULL;
CREATE INDEX runs_by_configuration ON runs (configuration_id) WHERE configuration_id IS NOT NULL;
CREATE INDEX runs_by_end ON runs (finished_at) WHERE finished_at IS NOT NULL;
ALTER TABLE workspaces ADD FOREIGN KEY (current_run_id) REFERENCES runs ON DELETE SET NULL;
CREATE INDEX workspaces_by_current_run ON workspaces (current_run_id);

CREATE TABLE steps (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    position integer NOT NULL,
    kind text NOT NULL,
    status text NOT NULL DEFAULT 'pending',
    attempts integer NOT NULL DEFAULT 0,
    counts jsonb NOT NULL DEFAULT '{}',
    started_at timestamptz,
    finished_at timestamptz,
    UNIQUE (run_id, position)
);

-- One attempt at a step.
CREATE TABLE jobs (
    id uuid PRIMARY KEY,
    step_id uuid NOT NULL REFERENCES steps ON DELETE CASCADE,
    run_id uuid NOT NULL,
    workspace_id uuid NOT NULL,
    organization_id uuid NOT NULL,
    pool_id uuid NOT NULL,
    status text NOT NULL DEFAULT 'queued',
    -- Lower goes first.
    priority integer NOT NULL,
    executor_id uuid,
    ticket uuid,
    lease_expires_at timestamptz,
    -- For being claimed, then for finishing, then for stopping.
    deadline timestamptz NOT NULL,
    executor_order text NOT NULL DEFAULT 'continue',
    timed_out boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    claimed_at timestamptz,
    ended_at timestamptz
);
CREATE INDEX jobs_by_step ON jobs (step_id);
CREATE UNIQUE INDEX jobs_open ON jobs (run_id) WHERE ended_at IS NULL;
CREATE INDEX jobs_queued ON jobs (pool_id, organization_id, priority, created_at) WHERE status = 'queued';
CREATE INDEX jobs_claimed ON jobs (organization_id, claimed_at);
CREATE INDEX jobs_running ON jobs (ticket) WHERE status = 'running';

CREATE TABLE segments (
    step_id uuid NOT NULL REFERENCES steps ON DELETE CASCADE,
    stream text NOT NULL,
    start_offset bigint NOT NULL,
    end_offset bigint NOT NULL CHECK (end_offset > start_offset),
    blob_id uuid NOT NULL UNIQUE REFERENCES blobs,
    PRIMARY KEY (step_id, stream, end_offset)
);
CREATE TRIGGER track_blob AFTER INSERT OR DELETE ON segments FOR EACH ROW EXECUTE FUNCTION track_blob();

CREATE TABLE artifacts (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind text NOT NULL,
    blob_id uuid NOT NULL UNIQUE REFERENCES blobs,
    size bigint NOT NULL,
    PRIMARY KEY (run_id, kind)
);
CREATE TRIGGER track_blob AFTER INSERT OR UPDATE OR DELETE ON artifacts FOR EACH ROW EXECUTE FUNCTION track_blob();

CREATE TABLE locks (
    workspace_id uuid PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    kind text NOT NULL,
    run_id uuid REFERENCES runs,
    user_id uuid REFERENCES users ON DELETE SET NULL,
    -- The id that an engine outside Furrow gave its lock.
    engine_lock_id text,
    reason text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX locks_by_run ON locks (run_id);

CREATE TABLE state_versions (
    id uuid PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    blob_id uuid NOT NULL UNIQUE REFERENCES blobs,
    size bigint NOT NULL,
    sha256 bytea NOT NULL,
    serial bigint NOT NULL,
    lineage text NOT NULL,
    engine_version text,
    -- Null when the engine encrypted the state.
    resources bigint,
    run_id uuid REFERENCES runs ON DELETE SET NULL,
    created_by uuid REFERENCES users ON DELETE SET NULL,
    note text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX state_versions_by_workspace ON state_versions (workspace_id, position);
CREATE INDEX state_versions_by_run ON state_versions (run_id);
CREATE TRIGGER track_blob AFTER INSERT OR DELETE ON state_versions FOR EACH ROW EXECUTE FUNCTION track_blob();
ALTER TABLE workspaces ADD FOREIGN KEY (state_version_id) REFERENCES state_versions;
CREATE INDEX workspaces_by_state_version ON workspaces (state_version_id);

CREATE TABLE outputs (
    id uuid PRIMARY KEY,
    state_version_id uuid NOT NULL REFERENCES state_versions ON DELETE CASCADE,
    name text NOT NULL,
    sealed_output bytea NOT NULL,
    UNIQUE (state_version_id, name)
);

-- State that was written but could not become current.
CREATE TABLE recovery_candidates (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    blob_id uuid NOT NULL UNIQUE REFERENCES blobs,
    size bigint NOT NULL,
    sha256 bytea NOT NULL,
    serial bigint NOT NULL,
    lineage text NOT NULL,
    resources bigint,
    run_id uuid REFERENCES runs ON DELETE SET NULL,
    reason text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    promoted_at timestamptz,
    UNIQUE (workspace_id, sha256)
);
CREATE INDEX recovery_candidates_by_run ON recovery_candidates (run_id);
CREATE TRIGGER track_blob AFTER INSERT OR DELETE ON recovery_candidates FOR EACH ROW EXECUTE FUNCTION track_blob();

CREATE TABLE comments (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    user_id uuid REFERENCES users ON DELETE SET NULL,
    body text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX comments_by_run ON comments (run_id);
