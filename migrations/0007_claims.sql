CREATE INDEX jobs_at_work ON jobs (pool_id, organization_id, workspace_id) WHERE status = 'running';
