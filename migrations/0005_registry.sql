CREATE TABLE modules (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    -- The last part of its address, which names its main provider.
    system text NOT NULL,
    -- Whose tags are published. The identifier is as it was typed.
    repository_id uuid REFERENCES repositories ON DELETE SET NULL,
    identifier text NOT NULL DEFAULT '',
    folder text NOT NULL DEFAULT '',
    tag_prefix text NOT NULL DEFAULT '',
    -- By tag: the commit that was not published, and why.
    refusals jsonb NOT NULL DEFAULT '{}',
    -- Null until all of its tags have been dealt with.
    synced_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX modules_by_name ON modules (organization_id, lower(name), system);
CREATE INDEX modules_by_repository ON modules (repository_id) WHERE repository_id IS NOT NULL;

CREATE TABLE module_versions (
    id uuid PRIMARY KEY,
    module_id uuid NOT NULL REFERENCES modules ON DELETE CASCADE,
    version text NOT NULL,
    tag text,
    commit_id text,
    -- Null until its bytes have arrived, and once it is withdrawn.
    blob_id uuid UNIQUE REFERENCES blobs,
    size bigint NOT NULL DEFAULT 0,
    -- Once it is set, the version's number is taken for good.
    sha256 bytea,
    -- Where the module lies in the archive.
    folder text NOT NULL DEFAULT '',
    sealed_interface bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (module_id, version)
);
CREATE TRIGGER track_blob AFTER INSERT OR UPDATE OR DELETE ON module_versions FOR EACH ROW EXECUTE FUNCTION track_blob();

ALTER TABLE runs
    -- Those of the registry that its plan has installed.
    ADD module_version_ids uuid[] NOT NULL DEFAULT '{}',
    -- What the version of a module workspace came to.
    ADD module_version text;

ALTER TABLE workspaces
    ADD module jsonb,
    -- Those of the last run that applied, or found nothing to do.
    ADD module_version_ids uuid[] NOT NULL DEFAULT '{}';
CREATE INDEX workspaces_by_module_version ON workspaces USING gin (module_version_ids) WHERE module_version_ids <> '{}';

CREATE TABLE signing_keys (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    key_id text NOT NULL,
    armored text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (organization_id, key_id)
);

CREATE TABLE providers (
    id uuid PRIMARY KEY,
    organization_id uuid NOT NULL REFERENCES organizations ON DELETE CASCADE,
    name text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (organization_id, name)
);

CREATE TABLE provider_versions (
    id uuid PRIMARY KEY,
    provider_id uuid NOT NULL REFERENCES providers ON DELETE CASCADE,
    version text NOT NULL,
    -- Null once it is withdrawn. Its number stays taken.
    signing_key_id uuid REFERENCES signing_keys DEFERRABLE INITIALLY DEFERRED,
    protocols text[] NOT NULL,
    -- When both are there, the signature has been verified, and neither changes again.
    sums bytea,
    signature bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (provider_id, version)
);
CREATE INDEX provider_versions_by_key ON provider_versions (signing_key_id);

CREATE TABLE provider_platforms (
    id uuid PRIMARY KEY,
    version_id uuid NOT NULL REFERENCES provider_versions ON DELETE CASCADE,
    os text NOT NULL,
    arch text NOT NULL,
    filename text NOT NULL,
    checksum text NOT NULL,
    blob_id uuid UNIQUE REFERENCES blobs,
    size bigint NOT NULL DEFAULT 0,
    UNIQUE (version_id, os, arch)
);
CREATE TRIGGER track_blob AFTER UPDATE OR DELETE ON provider_platforms FOR EACH ROW EXECUTE FUNCTION track_blob();

-- The mirror is shared by all organizations. It holds only what a registry gives to anyone.
CREATE TABLE mirrored_listings (
    -- HOST/NAMESPACE/TYPE.
    source text PRIMARY KEY,
    -- The platforms of each version.
    versions jsonb NOT NULL,
    listed_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE mirrored_packages (
    id uuid PRIMARY KEY,
    source text NOT NULL,
    version text NOT NULL,
    platform text NOT NULL,
    -- As its publisher had signed it when the version was first asked for.
    checksum text NOT NULL,
    -- Null until someone downloads it.
    blob_id uuid UNIQUE REFERENCES blobs,
    size bigint NOT NULL DEFAULT 0,
    used_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (source, version, platform)
);
CREATE TRIGGER track_blob AFTER UPDATE OF blob_id OR DELETE ON mirrored_packages FOR EACH ROW EXECUTE FUNCTION track_blob();

ALTER TABLE organizations ADD machine_types jsonb NOT NULL DEFAULT '{}';
