-- The forms that browsers have sent, so that a form that is sent twice acts once.
CREATE TABLE form_submissions (
    -- A hash of the user, the form's ticket and its values.
    id uuid PRIMARY KEY,
    -- Only this session gets the answer again. It is null for a visitor who is not signed in.
    session_id uuid,
    created_at timestamptz NOT NULL DEFAULT now(),
    answered_at timestamptz,
    -- It may hold a new token, so it is removed long before the row is.
    sealed_answer bytea
);

-- This tells whether an entry was committed after a form was checked. Older entries keep a null.
ALTER TABLE audit_entries ADD COLUMN transaction_id xid8;
ALTER TABLE audit_entries ALTER COLUMN transaction_id SET DEFAULT pg_current_xact_id();

-- Whether a user may see a workspace or, with `to_apply`, apply its runs. It repeats the rules of `model::access` for
-- queries about approvals, and the test in `approvals.rs` keeps the two the same.
CREATE FUNCTION has_access(who uuid, workspace uuid, to_apply boolean) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM users u, workspaces w WHERE u.id = who AND w.id = workspace AND NOT u.suspended AND (u.site_admin OR EXISTS (
            SELECT FROM teams t
            WHERE t.organization_id = w.organization_id
            AND t.id IN (SELECT u.team_id UNION ALL
                         SELECT tm.team_id FROM team_members tm JOIN memberships m ON m.id = tm.membership_id WHERE m.user_id = u.id)
            AND (t.is_owners OR t.privileges && '{manage-workspaces,manage-projects}'
                 OR NOT to_apply AND t.privileges && '{read-workspaces,read-projects,manage-policies,manage-policy-overrides}'
                 OR EXISTS (SELECT FROM grants g WHERE g.team_id = t.id AND (g.workspace_id = w.id OR g.project_id = w.project_id)
                            AND (NOT to_apply OR g.access ->> 'runs' = 'apply'))))))
$$;

-- Whether a user could approve a workspace's runs now: as a member of `team` who sees the workspace or, if no team is
-- named, as someone who may apply.
CREATE FUNCTION may_approve(who uuid, workspace uuid, team uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT has_access(who, workspace, team IS NULL) AND (team IS NULL OR EXISTS (
        SELECT FROM team_members tm JOIN memberships m ON m.id = tm.membership_id WHERE tm.team_id = team AND m.user_id = who))
$$;

-- An approval counts only while its giver could give it again.
CREATE OR REPLACE VIEW counted_approvals AS
    SELECT a.run_id, a.user_id
    FROM approvals a JOIN runs r ON r.id = a.run_id JOIN workspaces w ON w.id = r.workspace_id
    WHERE may_approve(a.user_id, w.id, w.approval_team_id);
