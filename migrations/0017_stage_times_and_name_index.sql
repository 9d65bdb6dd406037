-- How long each stage of the step's last job took, in milliseconds.
ALTER TABLE steps ADD COLUMN stage_times jsonb NOT NULL DEFAULT '{}';

-- Every three consecutive characters of a name, each as one number. A name can contain a text only if it has all of the
-- text's trigrams. The extension pg_trgm does the same, but not every Postgres lets Furrow install it.
CREATE FUNCTION trigrams(name text) RETURNS integer[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ARRAY(
        SELECT DISTINCT (ascii(part) & 1023) << 20 | ((ascii(substr(part, 2)) & 1023) << 10) | (ascii(substr(part, 3)) & 1023)
        FROM generate_series(1, length(name) - 2) start, substr(lower(name COLLATE "C"), start, 3) part);

ALTER TABLE workspaces ADD COLUMN name_trigrams integer[] GENERATED ALWAYS AS (trigrams(name)) STORED;
-- Without fastupdate, a search need not read a list of the changes since the last vacuum.
CREATE INDEX workspaces_by_trigram ON workspaces USING gin (name_trigrams) WITH (fastupdate = off) WHERE deleted_at IS NULL;
