-- name: find_events
-- Only this and the next look into every day.
SELECT id::text FROM postbell.events
WHERE source_id = %(id)s OR correlation_id = %(id)s OR recipient_id = %(recipient)s AND outcome <> 'routed'
ORDER BY received_at DESC LIMIT %(limit)s;

-- name: find_addressed
SELECT id::text, event_id::text FROM postbell.notifications
WHERE (recipient_id = %(recipient)s OR lower(address) COLLATE "C" = %(address)s) AND parent_id IS NULL
ORDER BY created_at DESC LIMIT %(limit)s;

-- name: find_by_id
-- A notification, with its members if it is a digest.
SELECT id::text, event_id::text FROM postbell.notifications WHERE id = %(uuid)s::uuid
UNION ALL
(SELECT id::text, event_id::text FROM postbell.notifications WHERE digest_id = %(uuid)s::uuid LIMIT %(limit)s);

-- name: events
SELECT * FROM audit.events WHERE event_id = ANY(%(ids)s::uuid[]) ORDER BY received_at DESC, kafka_offset DESC LIMIT %(limit)s;

-- name: of_events
SELECT id::text FROM postbell.notifications
WHERE event_id = ANY(%(events)s::uuid[]) AND parent_id IS NULL
  AND id BETWEEN %(first)s::uuid AND %(last)s::uuid
LIMIT %(limit)s;

-- name: notifications
SELECT * FROM audit.notifications WHERE notification_id = ANY(%(ids)s::uuid[]) AND event_id = ANY(%(events)s::uuid[])
ORDER BY rule, recipient_id, created_at, channel;

-- name: history
-- A push's steps are those of its devices too.
WITH copy AS (
    SELECT id, left(terms->'device'->>'id', 8) AS device FROM postbell.notifications
    WHERE parent_id = ANY(%(ids)s::uuid[]) AND id BETWEEN %(first)s::uuid AND %(last)s::uuid
)
SELECT coalesce(parent_id, notification_id) AS notification_id, at, attempt, state, reason, detail, due_at, outcome,
       provider, message_id, NULL AS receipt, device
FROM postbell.history h LEFT JOIN copy ON copy.id = h.notification_id
WHERE (notification_id = ANY(%(ids)s::uuid[]) OR parent_id = ANY(%(ids)s::uuid[]))
  AND notification_id BETWEEN %(first)s::uuid AND %(last)s::uuid
UNION ALL
SELECT notification_id, received_at, NULL, NULL, NULL, detail, NULL, NULL, provider, NULL, status, NULL
FROM postbell.receipts WHERE notification_id = ANY(%(ids)s::uuid[])
ORDER BY at, receipt, attempt;

-- name: not_erased
SELECT id::text FROM postbell.notifications WHERE id = ANY(%(ids)s::uuid[]) AND NOT is_erased;

-- name: consent
SELECT * FROM (
    SELECT * FROM audit.consent WHERE recipient_id = %(recipient)s ORDER BY changed_at DESC LIMIT %(limit)s) latest
ORDER BY changed_at;

-- name: oldest_queued
SELECT r.channel, r.priority, date_part('epoch', now() - oldest.updated_at)
FROM json_to_recordset(%(routes)s) AS r (channel text, priority text), LATERAL (
    SELECT updated_at FROM postbell.notifications
    WHERE state = 'queued' AND channel = r.channel AND priority = r.priority ORDER BY updated_at LIMIT 1) oldest;

-- name: dead_letters
SELECT id::text, event_id::text FROM postbell.notifications
WHERE state IN ('dead', 'expired') AND parent_id IS NULL AND id >= postbell.first_id_at(to_timestamp(%(since)s))
ORDER BY id DESC LIMIT %(limit)s;

-- name: rejected
SELECT * FROM audit.events WHERE outcome = 'rejected' AND event_id >= postbell.first_id_at(to_timestamp(%(since)s))
ORDER BY event_id DESC LIMIT %(limit)s;
