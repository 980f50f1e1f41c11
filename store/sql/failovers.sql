-- name: last_epoch
SELECT coalesce(max(epoch), 1) FROM postbell.failovers;

-- name: is_replica
SELECT pg_is_in_recovery();

-- name: promote_database
SELECT pg_promote();

-- name: record
INSERT INTO postbell.failovers (epoch, region, replicated_until, fenced_at, actor)
VALUES (%(epoch)s, %(region)s, pg_last_xact_replay_timestamp(), to_timestamp(%(fenced_at)s), %(actor)s)
ON CONFLICT (epoch) DO UPDATE SET actor = excluded.actor
RETURNING replicated_until;
