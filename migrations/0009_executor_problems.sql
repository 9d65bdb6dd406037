-- Why an executor takes no jobs, such as that its machine has no sandbox. NULL for one that takes them.
ALTER TABLE executors ADD COLUMN problem text;
