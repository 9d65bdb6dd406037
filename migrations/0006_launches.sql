ALTER TABLE pools
    -- How many Kubernetes Jobs its launchers may have at once. 0 is none.
    ADD max_launches integer NOT NULL DEFAULT 0,
    -- As it was typed.
    ADD sealed_pod_template bytea,
    ADD launcher_seen_at timestamptz;

ALTER TABLE jobs
    -- It has one of its pool's places for Kubernetes Jobs.
    ADD is_launched boolean NOT NULL DEFAULT false,
    -- What Kubernetes last said of its pod.
    ADD pod_note text NOT NULL DEFAULT '';
CREATE INDEX jobs_launched ON jobs (pool_id) WHERE is_launched AND ended_at IS NULL;

ALTER TABLE steps ADD is_log_deleted boolean NOT NULL DEFAULT false;
ALTER TABLE runs ADD is_plan_deleted boolean NOT NULL DEFAULT false;

-- Runs from before this time came out of a backup.
ALTER TABLE installation ADD restored_at timestamptz;
