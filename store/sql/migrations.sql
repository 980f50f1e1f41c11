-- name: prepare
-- The lock makes concurrent runs take turns.
SELECT pg_advisory_xact_lock(hashtext('postbell.migrations'));
CREATE SCHEMA IF NOT EXISTS postbell;
CREATE TABLE IF NOT EXISTS postbell.migrations (
    name       text PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: is_prepared
SELECT to_regclass('postbell.migrations') IS NOT NULL;

-- name: applied
SELECT name FROM postbell.migrations;

-- name: mark_applied
INSERT INTO postbell.migrations (name) VALUES (%(name)s);

-- name: make_partitions
SELECT postbell.make_partitions(to_timestamp(%(now)s), %(days_ahead)s);
