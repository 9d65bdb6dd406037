-- A `sealed_` column is encrypted under a key from `data_keys`; docs/storage.md has the format.

CREATE TABLE installation (
    id uuid PRIMARY KEY,
    -- Set once the blob store carries this installation's marker.
    store_marked boolean NOT NULL DEFAULT false,
    -- When a server last checked the leases. A gap means an outage.
    swept_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX installation_is_single ON installation ((true));

-- While the master key is being changed, each generation is here twice.
CREATE TABLE data_keys (
    generation integer NOT NULL,
    -- A fingerprint of the master key that wraps it.
    master bytea NOT NULL,
    wrapped bytea NOT NULL,
    -- Running servers get a moment to load a key before any of them uses it.
    active_at timestamptz NOT NULL,
    wrapped_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (master, generation)
);

-- The keys that sign workload identity tokens.
CREATE TABLE identity_keys (
    id uuid PRIMARY KEY,
    status text NOT NULL,
    sealed_key bytea NOT NULL,
    public_key jsonb NOT NULL,
    -- When it entered its status.
    since timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX identity_keys_in_use ON identity_keys (status) WHERE status <> 'retired';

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

CREATE TABLE organizations (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    email text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX organizations_by_name ON organizations (lower(name));

CREATE TABLE teams (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    is_owners boolean NOT NULL DEFAULT false,
    is_secret boolean NOT NULL DEFAULT true,
    privileges text[] NOT NULL DEFAULT '{}',
    sso_group text NOT NULL DEFAULT '',
    members_manage_tokens boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX teams_by_name ON teams (organization_id, lower(name));

-- People, and the accounts that the tokens of teams and organizations act as.
CREATE TABLE users (
    id uuid PRIMARY KEY,
    kind text NOT NULL DEFAULT 'person',
    username text NOT NULL,
    email text NOT NULL DEFAULT '',
    -- Whether an administrator, an inviter or the identity provider stands behind `email`, and not the user alone.
    email_is_vouched boolean NOT NULL DEFAULT true,
    password_hash text,
    sso_issuer text,
    sso_subject text,
    -- As of the last sign-in, for people to compare with what teams ask for.
    sso_groups text[] NOT NULL DEFAULT '{}',
    site_admin boolean NOT NULL DEFAULT false,
    suspended boolean NOT NULL DEFAULT false,
    organization_id uuid REFERENCES organizations ON DELETE CASCADE,
    team_id uuid UNIQUE REFERENCES teams ON DELETE CASCADE,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (sso_issuer, sso_subject),
    CHECK ((kind = 'person') = (organization_id IS NULL) AND (kind = 'team') = (team_id IS NOT NULL))
);
CREATE UNIQUE INDEX users_by_name ON users (lower(username)) WHERE kind = 'person';
CREATE UNIQUE INDEX users_of_organization ON users (organization_id, kind) WHERE team_id IS NULL;

CREATE TABLE tokens (
    id uuid PRIMARY KEY,
    user_id uuid NOT NULL REFERENCES users ON DELETE CASCADE,
    kind text NOT NULL,
    sha256 bytea NOT NULL UNIQUE,
    description text NOT NULL,
    -- For a token of a team or an organization: the person who was shown it.
    created_by uuid REFERENCES users ON DELETE SET NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz,
    expires_at timestamptz
);
CREATE INDEX tokens_by_user ON tokens (user_id);

-- Checks of a password that failed, or are still under way.
CREATE TABLE password_attempts (
    id uuid PRIMARY KEY,
    -- Hashed, since people type passwords into the wrong field.
    username_sha256 bytea NOT NULL,
    network text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX password_attempts_by_name ON password_attempts (username_sha256);
CREATE INDEX password_attempts_by_network ON password_attempts (network);

-- Without a user, an invitation.
CREATE TABLE memberships (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    user_id uuid REFERENCES users ON DELETE CASCADE,
    invited_email text NOT NULL DEFAULT '',
    -- Null once it is accepted.
    invited_by uuid REFERENCES users ON DELETE CASCADE,
    sha256 bytea UNIQUE,
    expires_at timestamptz,
    by_sso boolean NOT NULL DEFAULT false,
    UNIQUE (user_id, organization_id)
);
CREATE INDEX memberships_by_organization ON memberships (organization_id);
CREATE UNIQUE INDEX invitations_by_email ON memberships (lower(invited_email), organization_id) WHERE user_id IS NULL;

CREATE TABLE team_members (
    team_id uuid NOT NULL REFERENCES teams ON DELETE CASCADE,
    membership_id uuid NOT NULL REFERENCES memberships ON DELETE CASCADE,
    -- A sign-in takes away only what a sign-in gave.
    by_sso boolean NOT NULL DEFAULT false,
    PRIMARY KEY (team_id, membership_id)
);
CREATE INDEX team_members_by_membership ON team_members (membership_id);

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
    -- Null for a server's local executor.
    pool_id uuid REFERENCES pools ON DELETE CASCADE,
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
    required_approvals integer NOT NULL DEFAULT 0,
    approval_team_id uuid REFERENCES teams DEFERRABLE INITIALLY DEFERRED,
    configuration_id uuid,
    current_run_id uuid,
    -- That run's status, and the position of the newest run of any kind. They let lists do without `runs`.
    run_status text,
    last_run_position bigint,
    state_version_id uuid,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz
);
CREATE UNIQUE INDEX workspaces_by_name ON workspaces (organization_id, lower(name)) WHERE deleted_at IS NULL;
CREATE INDEX workspaces_by_project ON workspaces (project_id, lower(name));
CREATE INDEX workspaces_by_status ON workspaces (run_status, organization_id, lower(name)) WHERE deleted_at IS NULL;
CREATE INDEX workspaces_by_activity ON workspaces (last_run_position) WHERE deleted_at IS NULL;
CREATE INDEX workspaces_by_pool ON workspaces (pool_id) WHERE pool_id IS NOT NULL;
CREATE INDEX workspaces_deleted ON workspaces (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX workspaces_by_approval_team ON workspaces (approval_team_id) WHERE approval_team_id IS NOT NULL;

-- A team's access to a project or to a workspace.
CREATE TABLE grants (
    id uuid PRIMARY KEY,
    team_id uuid NOT NULL REFERENCES teams ON DELETE CASCADE,
    project_id uuid REFERENCES projects ON DELETE CASCADE,
    workspace_id uuid REFERENCES workspaces ON DELETE CASCADE,
    access jsonb NOT NULL,
    UNIQUE (project_id, team_id),
    UNIQUE (workspace_id, team_id),
    CHECK (num_nonnulls(project_id, workspace_id) = 1)
);
CREATE INDEX grants_by_team ON grants (team_id);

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
    -- The person behind `created_by`, who cannot approve the run.
    author_id uuid REFERENCES users ON DELETE SET NULL,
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
    -- Those that were given for this run alone.
    variable_keys text[] NOT NULL DEFAULT '{}',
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
CREATE INDEX runs_to_decide ON runs (position) WHERE status IN ('planned', 'planned_and_saved');
CREATE INDEX runs_by_configuration ON runs (configuration_id) WHERE configuration_id IS NOT NULL;
CREATE INDEX runs_by_end ON runs (finished_at) WHERE finished_at IS NOT NULL;
ALTER TABLE workspaces ADD FOREIGN KEY (current_run_id) REFERENCES runs ON DELETE SET NULL;
CREATE INDEX workspaces_by_current_run ON workspaces (current_run_id);

CREATE TABLE approvals (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    user_id uuid REFERENCES users ON DELETE SET NULL,
    -- For the run's history, which outlives the user.
    username text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (run_id, user_id)
);
-- An approval stops counting when its giver is suspended, or leaves the organization or the approving team.
CREATE VIEW counted_approvals AS
    SELECT a.run_id, a.user_id
    FROM approvals a JOIN users u ON u.id = a.user_id JOIN runs r ON r.id = a.run_id
    JOIN workspaces w ON w.id = r.workspace_id
    LEFT JOIN memberships m ON m.user_id = u.id AND m.organization_id = w.organization_id
    WHERE NOT u.suspended AND CASE WHEN w.approval_team_id IS NULL THEN u.site_admin OR m.id IS NOT NULL
        ELSE EXISTS (SELECT FROM team_members WHERE team_id = w.approval_team_id AND membership_id = m.id) END;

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
    -- How many lines end at or before `end_offset`.
    end_line bigint NOT NULL,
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

-- Wakes the open pages that show the workspace, alone or in a list. A trigger, because locks change in many places.
CREATE FUNCTION wake_pages() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('furrow', id::text), pg_notify('furrow', organization_id::text)
    FROM workspaces WHERE id = coalesce(NEW.workspace_id, OLD.workspace_id);
    RETURN NULL;
END $$;
CREATE TRIGGER wake_pages AFTER INSERT OR UPDATE OR DELETE ON locks FOR EACH ROW EXECUTE FUNCTION wake_pages();
CREATE TRIGGER wake_pages AFTER INSERT OR UPDATE OF status ON runs FOR EACH ROW EXECUTE FUNCTION wake_pages();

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

-- With names as they were and no foreign keys, so that an entry outlives what it is about.
CREATE TABLE audit_entries (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    action text NOT NULL,
    organization_id uuid,
    organization text,
    workspace_id uuid,
    workspace text,
    actor_id text NOT NULL,
    actor text NOT NULL,
    via text NOT NULL,
    token_id uuid,
    address text,
    target_id text NOT NULL,
    target text NOT NULL,
    details jsonb NOT NULL
);
CREATE INDEX audit_entries_by_organization ON audit_entries (organization_id, position);
CREATE INDEX audit_entries_by_time ON audit_entries (created_at);

-- Only retention removes entries, and it first names the time before which it does.
CREATE FUNCTION guard_audit_entries() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND OLD.created_at < nullif(current_setting('furrow.audit_cutoff', true), '')::timestamptz THEN
        RETURN OLD;
    END IF;
    RAISE EXCEPTION 'the audit log is append-only';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON audit_entries FOR EACH ROW EXECUTE FUNCTION guard_audit_entries();
CREATE TRIGGER never_emptied BEFORE TRUNCATE ON audit_entries EXECUTE FUNCTION guard_audit_entries();
