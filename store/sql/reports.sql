-- name: find_events
-- The latest events that an id of any kind leads to.
SELECT * FROM audit.events WHERE event_id = ANY(ARRAY(
    (SELECT id FROM postbell.events WHERE id = %(uuid)s::uuid)
    UNION (SELECT event_id FROM postbell.notifications WHERE id = %(uuid)s::uuid)
    UNION (SELECT event_id FROM postbell.notifications WHERE digest_id = %(uuid)s::uuid LIMIT %(limit)s)
    UNION (SELECT id FROM postbell.events WHERE source_id = %(id)s ORDER BY received_at DESC LIMIT %(limit)s)
    UNION (SELECT id FROM postbell.events WHERE correlation_id = %(id)s ORDER BY received_at DESC LIMIT %(limit)s)
    UNION (SELECT id FROM postbell.events WHERE recipient_id = %(recipient)s AND outcome <> 'routed'
           ORDER BY received_at DESC LIMIT %(limit)s)
    UNION (SELECT event_id FROM postbell.notifications WHERE recipient_id = %(recipient)s
           ORDER BY created_at DESC LIMIT %(limit)s)))
ORDER BY received_at DESC, kafka_offset DESC LIMIT %(limit)s;

-- name: find_notifications
-- Asked about an event, all of its notifications; about a recipient or a notification, only theirs.
SELECT * FROM audit.notifications WHERE notification_id = ANY(ARRAY(
    (SELECT id FROM postbell.notifications WHERE id = %(uuid)s::uuid)
    UNION (SELECT id FROM postbell.notifications WHERE digest_id = %(uuid)s::uuid LIMIT %(limit)s)
    UNION (SELECT id FROM postbell.notifications WHERE recipient_id = %(recipient)s AND event_id = ANY(%(events)s::uuid[]))
    UNION (SELECT id FROM postbell.notifications WHERE event_id = ANY(%(whole_events)s::uuid[]) LIMIT %(limit)s)))
ORDER BY rule, recipient_id, created_at, channel;

-- name: history
-- A push's steps are those of its devices too.
SELECT coalesce(parent_id, notification_id) AS notification_id, at, attempt, state, reason, detail, due_at, outcome,
       provider, message_id, NULL AS receipt,
       (SELECT left(terms->'device'->>'id', 8) FROM postbell.notifications
        WHERE h.parent_id IS NOT NULL AND id = h.notification_id) AS device
FROM postbell.history h WHERE notification_id = ANY(%(ids)s::uuid[]) OR parent_id = ANY(%(ids)s::uuid[])
UNION ALL
SELECT notification_id, received_at, NULL, NULL, NULL, detail, NULL, NULL, provider, NULL, status, NULL
FROM postbell.receipts WHERE notification_id = ANY(%(ids)s::uuid[])
ORDER BY at, receipt, attempt;

-- name: consent
SELECT * FROM (SELECT * FROM audit.consent WHERE recipient_id = %(recipient)s ORDER BY changed_at DESC LIMIT %(limit)s) latest
ORDER BY changed_at;

-- name: event_counts
SELECT outcome, reason, count(*) FROM postbell.events
WHERE id >= postbell.first_id_at(to_timestamp(%(since)s)) GROUP BY 1, 2 ORDER BY 1 DESC, 2;

-- name: notification_counts
-- Those made since then, and older ones that are still unfinished.
SELECT channel, priority, state, reason, count(*) FROM (
    SELECT * FROM postbell.notifications WHERE id >= postbell.first_id_at(to_timestamp(%(since)s))
    UNION ALL
    SELECT * FROM postbell.notifications
    WHERE id < postbell.first_id_at(to_timestamp(%(since)s)) AND (state = 'queued' OR state IN ('scheduled', 'retrying'))
) n WHERE parent_id IS NULL GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4;

-- name: oldest_queued
SELECT r.channel, r.priority, date_part('epoch', now() - oldest.updated_at)
FROM json_to_recordset(%(routes)s) AS r (channel text, priority text), LATERAL (
    SELECT updated_at FROM postbell.notifications
    WHERE state = 'queued' AND channel = r.channel AND priority = r.priority ORDER BY updated_at LIMIT 1) oldest;
