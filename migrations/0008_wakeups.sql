-- The server announces a run's new status itself, where it can do so after the commit.
CREATE OR REPLACE TRIGGER wake_pages AFTER INSERT ON runs FOR EACH ROW EXECUTE FUNCTION wake_pages();
