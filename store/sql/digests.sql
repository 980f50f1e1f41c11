-- name: join
-- The first member sets the digest's timer. Every later one locks it, so that none can slip in between a
-- flush taking the timer and taking the members. In key order, so that routers cannot deadlock.
WITH member AS (
    SELECT * FROM json_to_recordset(%(members)s) AS (key text, id uuid, tier text, due_at float8)
), timed AS (
    INSERT INTO postbell.timers AS old (kind, key, tier, due_at)
    SELECT 'digest', key, min(tier), to_timestamp(min(due_at)) FROM member GROUP BY key ORDER BY key
    ON CONFLICT (kind, key) DO UPDATE SET tier = old.tier
)
INSERT INTO postbell.digest_members (notification_id, key) SELECT id, key FROM member
ON CONFLICT (notification_id) DO UPDATE SET key = excluded.key;

-- name: take_members
WITH taken AS (
    DELETE FROM postbell.digest_members WHERE notification_id = ANY(ARRAY(
        SELECT m.notification_id FROM json_array_elements_text(%(keys)s) wanted (key), LATERAL (
            SELECT notification_id FROM postbell.digest_members WHERE key = wanted.key
            ORDER BY position LIMIT %(limit)s) m))
    RETURNING *
)
SELECT key, notification_id::text FROM taken ORDER BY position;
