-- name: find_events
SELECT id::text FROM postbell.find_events(%(id)s, %(recipient)s, %(limit)s) id;

-- name: find_addressed
SELECT id::text, event_id::text FROM postbell.find_addressed(%(recipient)s, %(address)s, %(limit)s);

-- name: find_by_id
-- A notification, with its members if it is a digest.
SELECT found.id::text, found.event_id::text FROM postbell.notifications n, LATERAL (
    SELECT n.id, n.event_id
    UNION ALL SELECT * FROM postbell.find_members(n.id, %(limit)s) WHERE n.members IS NOT NULL) found
WHERE n.id = %(uuid)s::uuid;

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

-- name: copies
SELECT id::text, left(terms->'device'->>'id', 8) FROM postbell.notifications
WHERE parent_id = ANY(%(ids)s::uuid[]) AND id BETWEEN %(first)s::uuid AND %(last)s::uuid;

-- name: history
-- A push's steps are those of its devices too.
SELECT coalesce(parent_id, notification_id) AS notification_id, at, attempt, state, reason, detail, due_at, outcome,
       provider, message_id, NULL AS receipt, %(devices)s::jsonb->>notification_id::text AS device
FROM postbell.history WHERE notification_id = ANY(%(ids)s::uuid[])
UNION ALL
SELECT notification_id, received_at, NULL, NULL, NULL, detail, NULL, NULL, provider, NULL, status, NULL
FROM postbell.receipts WHERE notification_id = ANY(%(ids)s::uuid[])
ORDER BY at, receipt, attempt;

-- name: pushes
SELECT id::text FROM postbell.notifications WHERE id = ANY(%(ids)s::uuid[]) AND (terms->>'is_parent')::bool;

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
