-- name: own
-- Their notifications: by id, or by address. What is on its way to another stored recipient is left alone.
SELECT id::text, event_id::text, recipient_id FROM postbell.notifications
WHERE occurred_at <= to_timestamp(%(as_of)s) AND (
    recipient_id = %(id)s
    OR lower(address) COLLATE "C" = ANY(ARRAY(SELECT json_array_elements_text(%(addresses)s))) AND parent_id IS NULL
       AND ((terms->>'inline')::bool OR %(by_address)s AND state NOT IN ('scheduled', 'queued', 'retrying')));

-- name: events
-- Those about them, and those that name them.
SELECT id::text FROM postbell.events WHERE recipient_id = %(id)s AND occurred_at <= to_timestamp(%(as_of)s)
UNION
SELECT id::text FROM postbell.events e
WHERE id = ANY(%(told_by)s::uuid[]) AND EXISTS (
    SELECT FROM json_array_elements(%(told)s) pair WHERE (pair->>0)::uuid = e.id AND pair->>1 = ANY(named));

-- name: of_events
-- Every notification that has a copy of those events' data: their own, and the digests that took them in.
WITH made AS (SELECT id, event_id, state, digest_id FROM postbell.notifications WHERE event_id = ANY(%(events)s::uuid[]))
SELECT id::text, event_id::text, state IN ('scheduled', 'queued', 'retrying') FROM made
UNION ALL
SELECT d.id::text, made.event_id::text, d.state IN ('scheduled', 'queued', 'retrying')
FROM made, LATERAL (SELECT id, state FROM postbell.notifications WHERE id = made.digest_id LIMIT 1) d
WHERE made.digest_id IS NOT NULL
UNION ALL
SELECT NULL, left(key, 36), true FROM postbell.timers WHERE kind = 'page' AND left(key, 36)::uuid = ANY(%(events)s::uuid[]);

-- name: held
SELECT id FROM postbell.holds h
WHERE released_at IS NULL AND (recipient_id IN (SELECT json_array_elements_text(%(recipients)s)) OR (
    EXISTS (SELECT FROM postbell.notifications n
            WHERE id = ANY(%(notifications)s::uuid[]) AND (h.recipient_id IS NULL OR h.recipient_id = n.recipient_id)
              AND tstzrange(since, until, '[]') && tstzrange(created_at, greatest(created_at, updated_at), '[]'))
    OR EXISTS (SELECT FROM postbell.events e
               WHERE id = ANY(%(events)s::uuid[]) AND (h.recipient_id IS NULL OR h.recipient_id = e.recipient_id)
                 AND tstzrange(since, until, '[]') @> received_at)
    OR EXISTS (SELECT FROM json_array_elements(%(archived)s) a, CAST(a->>1 AS timestamptz) began
               WHERE (h.recipient_id IS NULL OR h.recipient_id = a->>0)
                 AND tstzrange(since, until, '[]') && tstzrange(began, greatest(began, (a->>2)::timestamptz), '[]'))
    OR recipient_id IS NULL AND EXISTS (
        SELECT FROM postbell.archive_parts
        WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(parts)s)::bigint))
          AND tstzrange(since, until, '[]') && tstzrange(earliest, latest, '[]'))))
ORDER BY id LIMIT 1;

-- name: forget_recipient
WITH devices AS (DELETE FROM postbell.devices WHERE recipient_id = %(id)s),
     subscriptions AS (DELETE FROM postbell.subscriptions WHERE recipient_id = %(id)s),
     feed AS (DELETE FROM postbell.feed_items WHERE recipient_id = %(id)s)
DELETE FROM postbell.recipients WHERE id = %(id)s;

-- name: blank
WITH own AS (
    UPDATE postbell.notifications SET is_erased = true, members = CASE WHEN members IS NOT NULL THEN json '[]' END,
        address = CASE WHEN id <> ALL(%(own)s::uuid[]) THEN address END,
        profile = CASE WHEN id <> ALL(%(own)s::uuid[]) THEN profile END,
        cancel_key = NULL, terms = (terms::jsonb - 'cancel_key')::json
    WHERE id = ANY(%(touched)s::uuid[])
), feed AS (
    DELETE FROM postbell.feed_items WHERE notification_id = ANY(%(own)s::uuid[])
), unsealed AS (
    DELETE FROM postbell.sealed WHERE event_id = ANY(%(events)s::uuid[])
)
UPDATE postbell.events SET data = NULL, options = NULL WHERE id = ANY(%(events)s::uuid[]);
