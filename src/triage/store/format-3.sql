-- 0 for a result of format 1 or 2, whose key may be that of a helper which several bugs share.
ALTER TABLE results ADD COLUMN has_current_key INTEGER NOT NULL DEFAULT 0;
