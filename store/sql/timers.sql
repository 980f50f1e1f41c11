-- name: next_due
-- For each tier, the seconds until its first timer. It steps through the index, one probe a tier.
WITH RECURSIVE first AS (
    (SELECT tier, due_at FROM postbell.timers ORDER BY tier, due_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM first, LATERAL (
        SELECT tier, due_at FROM postbell.timers WHERE tier > first.tier ORDER BY tier, due_at LIMIT 1) next
)
SELECT tier, date_part('epoch', due_at - now()) FROM first;

-- name: lease
-- A leased timer is merely due later, so it fires again if its scheduler dies.
UPDATE postbell.timers SET due_at = now() + make_interval(secs => %(lease)s), stop_id = NULL
WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM postbell.timers WHERE tier = %(tier)s AND due_at <= now()
    ORDER BY due_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED))
RETURNING kind, key, attempt, tier, due_at::text, cursor;

-- name: take
-- A timer that was set again while it was leased has another due time, and stays.
DELETE FROM postbell.timers
WHERE kind = %(kind)s AND key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
  AND due_at + '0s' = %(leased_until)s::timestamptz
RETURNING key;

-- name: set
INSERT INTO postbell.timers (kind, key, tier, due_at, cursor)
SELECT DISTINCT ON (kind, key) kind, key, tier, now() + make_interval(secs => delay), cursor
FROM json_to_recordset(%(timers)s) AS (kind text, key text, tier text, delay float8, cursor text)
ORDER BY kind, key
ON CONFLICT (kind, key) DO UPDATE SET due_at = excluded.due_at, cursor = excluded.cursor;

-- name: wake_unpaused
-- It looks back a day, since a worker may set such a timer just after the pause has ended.
WITH woken AS (
    UPDATE postbell.timers SET due_at = now(), stop_id = NULL WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM postbell.timers
        WHERE stop_id = ANY(ARRAY(
            SELECT id FROM postbell.stops WHERE effect = 'pause' AND lifted_at > now() - interval '1 day'))
        LIMIT %(limit)s FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT count(*) FROM woken;

-- name: adopt_orphans
-- Unfinished notifications that have no timer and, if queued, whose queue is empty.
-- An external channel's queue cannot be seen, so its notifications are left until they expire.
WITH adopted AS (
    INSERT INTO postbell.timers (kind, key, attempt, tier, due_at)
    SELECT 'send', id, attempt, priority, now() FROM postbell.notifications n
    WHERE updated_at < now() - make_interval(secs => %(age)s)
      AND (state IN ('scheduled', 'retrying') OR state = 'queued'
           AND channel || '.' || priority NOT IN (SELECT json_array_elements_text(%(backlogged)s))
           AND (expires_at < now() OR channel NOT IN (SELECT json_array_elements_text(%(external)s))))
      AND reason IS DISTINCT FROM 'awaiting_digest'
      AND NOT EXISTS (SELECT FROM postbell.timers t WHERE kind = 'send' AND key = n.id::text)
    LIMIT %(limit)s
    ON CONFLICT DO NOTHING
    RETURNING 1
)
SELECT count(*) FROM adopted;
