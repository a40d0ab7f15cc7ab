-- 0 for a result of format 1, where a check that missed part of the run, or a sanitizer's report
-- that was not seen, still gave a pass.
ALTER TABLE results ADD COLUMN is_trusted INTEGER NOT NULL DEFAULT 0;
