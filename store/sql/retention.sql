-- name: take_turn
-- Archiving, erasing and placing a hold each see what the others have done.
SELECT pg_advisory_xact_lock(hashtext('postbell.retention'));

-- name: days_before
SELECT to_date(right(relname, 8), 'YYYYMMDD') FROM pg_inherits JOIN pg_class ON oid = inhrelid
WHERE inhparent = 'postbell.events'::regclass AND right(relname, 8) < to_char(%(day)s::date, 'YYYYMMDD') ORDER BY 1;

-- name: pending_events
-- Those of a day that something unfinished still needs.
SELECT ARRAY(
    SELECT event_id FROM postbell.notifications
    WHERE id >= %(first)s::uuid AND id < %(end)s::uuid AND (state = 'queued' OR state IN ('scheduled', 'retrying'))
    UNION SELECT left(key, 36)::uuid FROM postbell.timers WHERE kind = 'page' AND key >= %(first)s::text AND key < %(end)s::text
    UNION SELECT event_id FROM postbell.sealed WHERE event_id >= %(first)s::uuid AND event_id < %(end)s::uuid
    UNION SELECT event_id FROM postbell.notifications WHERE id >= %(first)s::uuid AND id < %(end)s::uuid AND id = ANY(ARRAY(
        SELECT (cursor::json->>'notification_id')::uuid FROM postbell.timers WHERE kind = 'status')))::text;

-- name: due_notifications
SELECT id::text FROM postbell.notifications n
WHERE id > %(after)s::uuid AND id < %(end)s::uuid AND parent_id IS NULL
  AND state NOT IN ('scheduled', 'queued', 'retrying') AND event_id <> ALL(%(pending)s::uuid[])
  AND NOT EXISTS (
      SELECT FROM postbell.holds h
      WHERE released_at IS NULL AND (h.recipient_id IS NULL OR h.recipient_id = n.recipient_id)
        AND tstzrange(since, until, '[]') && tstzrange(n.created_at, greatest(n.created_at, n.updated_at), '[]'))
ORDER BY id LIMIT %(limit)s FOR UPDATE;

-- name: copies
SELECT id::text FROM postbell.notifications
WHERE parent_id = ANY(%(ids)s::uuid[]) AND id >= %(first)s::uuid AND id < %(end)s::uuid FOR UPDATE;

-- name: due_events
SELECT id::text FROM postbell.events e
WHERE id > %(after)s::uuid AND id < %(end)s::uuid AND id <> ALL(%(pending)s::uuid[])
  AND NOT EXISTS (
      SELECT FROM postbell.notifications WHERE event_id = e.id AND id >= %(first)s::uuid AND id < %(end)s::uuid OFFSET 0)
  AND NOT EXISTS (
      SELECT FROM postbell.holds h
      WHERE released_at IS NULL AND (h.recipient_id IS NULL OR h.recipient_id = e.recipient_id)
        AND tstzrange(since, until, '[]') @> e.received_at)
ORDER BY id LIMIT %(limit)s FOR UPDATE;

-- name: notifications
-- `ids` has the notifications and their devices' copies.
SELECT json_build_array(
    json_build_object(
        'notifications', ARRAY(SELECT v FROM audit.notifications v WHERE notification_id = ANY(%(ids)s::uuid[]) ORDER BY notification_id),
        'pushes', ARRAY(SELECT v FROM audit.pushes v WHERE push_id = ANY(%(ids)s::uuid[])),
        'attempts', ARRAY(
            SELECT v FROM audit.attempts v WHERE notification_id = ANY(%(ids)s::uuid[]) AND push_id IS NULL
            UNION ALL SELECT v FROM audit.attempts v WHERE push_id = ANY(%(ids)s::uuid[])),
        'changes', ARRAY(SELECT v FROM audit.changes v WHERE notification_id = ANY(%(ids)s::uuid[])),
        'receipts', ARRAY(SELECT v FROM audit.receipts v WHERE notification_id = ANY(%(ids)s::uuid[]))),
    json_build_object(
        'notifications', ARRAY(
            SELECT json_build_object(
                'id', id, 'event_id', event_id, 'recipient_id', recipient_id, 'address', address, 'profile', profile,
                'terms', terms, 'cancel_key', cancel_key, 'attempt', attempt, 'failures', failures,
                'planned_at', planned_at, 'released_at', released_at, 'fallback_id', fallback_id, 'is_erased', is_erased,
                'members', (SELECT json_agg(json_build_object('id', m->'id', 'template_version', m->'template_version'))
                            FROM json_array_elements(members) m))
            FROM postbell.notifications WHERE id = ANY(%(ids)s::uuid[])),
        'push_changes', ARRAY(
            SELECT h FROM postbell.history h
            WHERE notification_id = ANY(%(ids)s::uuid[]) AND parent_id IS NOT NULL AND state IS NOT NULL)))::text;

-- name: events
SELECT json_build_array(
    json_build_object('events', ARRAY(SELECT v FROM audit.events v WHERE event_id = ANY(%(ids)s::uuid[]) ORDER BY event_id)),
    json_build_object('events', ARRAY(
        SELECT json_build_object(
            'id', id, 'recipient_id', recipient_id, 'named', named, 'had_secrets', had_secrets,
            'data', data::text, 'options', options::text)
        FROM postbell.events WHERE id = ANY(%(ids)s::uuid[]))))::text;

-- name: delete_notifications
WITH history AS (DELETE FROM postbell.history WHERE notification_id = ANY(%(ids)s::uuid[])),
     receipts AS (DELETE FROM postbell.receipts WHERE notification_id = ANY(%(ids)s::uuid[]))
DELETE FROM postbell.notifications WHERE id = ANY(%(ids)s::uuid[]);

-- name: delete_events
DELETE FROM postbell.events WHERE id = ANY(%(ids)s::uuid[]);

-- name: drop_if_empty
SELECT postbell.drop_day_if_empty(%(day)s);

-- name: note_pass
INSERT INTO postbell.retention_passes AS old (name, covered_until) VALUES ('trail', %(day)s::date)
ON CONFLICT (name) DO UPDATE SET covered_until = excluded.covered_until;

-- name: covered_until
SELECT covered_until FROM postbell.retention_passes;
