-- name: write_events
-- Their data comes apart, a line each. Inside the JSON it would be parsed three times.
WITH event AS (
    SELECT * FROM ROWS FROM (
        json_to_recordset(%(events)s) AS (
            id uuid, occurred_at float8, topic text, partition int, "offset" bigint, source text, source_id text,
            type text, recipient_id text, correlation_id text, traceparent text, outcome text, reason text,
            detail text, options json, sealed text, keep_until float8, first_received_at float8, named text[]),
        string_to_table(%(data)s, E'\n', ''))
), kept AS (
    INSERT INTO postbell.sealed (event_id, content, keep_until)
    SELECT id, sealed, to_timestamp(keep_until) FROM event WHERE sealed IS NOT NULL
)
INSERT INTO postbell.events (
    id, received_at, replayed_at, occurred_at, topic, kafka_partition, kafka_offset, source, source_id, type,
    recipient_id, correlation_id, traceparent, outcome, reason, detail, data, options, named, had_secrets)
SELECT id, coalesce(to_timestamp(first_received_at), now()), CASE WHEN first_received_at IS NOT NULL THEN now() END,
       to_timestamp(occurred_at), topic, partition, "offset", source, source_id, type,
       recipient_id, correlation_id, traceparent, outcome, reason, detail, string_to_table::json, options, named,
       sealed IS NOT NULL AND keep_until IS NULL
FROM event;

-- name: take_unmatched
-- For a replay, which writes these events anew in the same transaction.
WITH taken AS (
    DELETE FROM postbell.events WHERE id = ANY(%(ids)s::uuid[]) AND outcome = 'no_rule' RETURNING id, received_at, reason
), uncounted AS (
    INSERT INTO postbell.rollup_changes (subject, hour, state, reason, count)
    SELECT 'events', postbell.hour_of(received_at), 'no_rule', reason, -count(*) FROM taken GROUP BY 2, 4
), unsealed AS (
    DELETE FROM postbell.sealed WHERE event_id IN (SELECT id FROM taken)
)
SELECT id::text, date_part('epoch', received_at) FROM taken;

-- name: write_notifications
-- Starting out as queued is the usual case, and needs no row of history.
WITH new AS (
    SELECT * FROM json_to_recordset(%(notifications)s) AS (
        id uuid, event_id uuid, occurred_at float8, source_id text, source text, event_type text, correlation_id text,
        traceparent text, rule text, recipient_id text, channel text, priority text, expires_at float8,
        planned_at float8, address text, template_version text, profile json, terms json, fallback_id uuid,
        members json, state text, reason text, detail text, due_at float8, stop_id bigint, digest_key text)
), noted AS (
    INSERT INTO postbell.history (notification_id, at, attempt, state, reason, detail, due_at)
    SELECT id, now(), 1, state, reason, detail, to_timestamp(due_at) FROM new WHERE state <> 'queued'
), timed AS (
    INSERT INTO postbell.timers (kind, key, attempt, tier, due_at, stop_id)
    SELECT 'send', id, 1, priority, to_timestamp(due_at), stop_id FROM new
    WHERE due_at IS NOT NULL AND digest_key IS NULL
), announced AS (
    INSERT INTO postbell.timers (kind, key, tier, due_at, cursor)
    SELECT t.* FROM new, postbell.status_timers(id, 1, state, reason) t
    WHERE terms->'device' IS NULL AND EXISTS (SELECT FROM postbell.status_sinks)
)
INSERT INTO postbell.notifications (
    id, event_id, occurred_at, source_id, source, event_type, correlation_id, traceparent,
    created_at, updated_at, expires_at, planned_at, released_at, rule, recipient_id, channel,
    priority, state, reason, detail, template_version, address, profile, terms, cancel_key, fallback_id, members,
    parent_id)
SELECT id, event_id, to_timestamp(occurred_at), source_id, source, event_type, correlation_id, traceparent,
       now(), now(), to_timestamp(expires_at), to_timestamp(planned_at),
       CASE WHEN state = 'queued' THEN now() END, rule, nullif(recipient_id, ''), channel, priority, state, reason, detail,
       template_version, address, profile, terms, terms->>'cancel_key', fallback_id, members,
       (terms->'device'->>'parent_id')::uuid
FROM new;

-- name: load
-- Each has only a stand-in for its event, since a join would be planned over every day's partition.
SELECT coalesce(json_agg(found), '[]')::text FROM (
    SELECT n.state, n.reason, date_part('epoch', n.sent_at) AS sent_at, json_build_object(
        'id', n.id, 'rule', n.rule, 'recipient_id', coalesce(n.recipient_id, ''), 'channel', n.channel,
        'priority', n.priority, 'expires_at', date_part('epoch', n.expires_at), 'address', n.address,
        'template_version', n.template_version, 'profile', coalesce(n.profile, '{}'),
        'planned_at', date_part('epoch', n.planned_at), 'attempt', n.attempt, 'failures', n.failures,
        'terms', coalesce(n.terms, '{}'), 'fallback_id', n.fallback_id, 'members', coalesce(n.members, '[]'),
        'event', json_build_object('id', n.event_id, 'type', '', 'source', '', 'topic', '', 'occurred_at', 0, 'correlation_id', '')
    ) AS notification
    FROM postbell.notifications n
    WHERE n.id = ANY(%(ids)s::uuid[])
) found;

-- name: load_events
SELECT coalesce(json_object_agg(id, json_build_object('origin', postbell.event_as_json(e), 'options', options)), '{}')::text
FROM postbell.events e WHERE id = ANY(%(ids)s::uuid[]);

-- name: note_on_event
UPDATE postbell.events SET detail = concat_ws('; ', detail, %(note)s::text) WHERE id = %(id)s::uuid;

-- name: queued_of_events
-- A notification's id starts with the same millisecond as its event's, which picks the partitions.
SELECT id::text FROM postbell.notifications
WHERE event_id = ANY(%(events)s::uuid[]) AND state = 'queued'
  AND id BETWEEN %(first)s::uuid AND %(last)s::uuid;

-- name: still_queued
SELECT id::text FROM postbell.notifications WHERE state = 'queued' AND id = ANY(%(ids)s::uuid[])
UNION ALL
SELECT id::text FROM postbell.notifications
WHERE state = 'queued' AND parent_id = ANY(%(ids)s::uuid[]) AND id BETWEEN %(first)s::uuid AND %(last)s::uuid;

-- name: progress
SELECT coalesce(json_object_agg(id, json_build_array(
    state, reason, attempt, date_part('epoch', released_at), date_part('epoch', expires_at),
    read_at IS NOT NULL, has_twin)), '{}')::text
FROM postbell.notifications WHERE id = ANY(%(ids)s::uuid[]);

-- name: note_twins
UPDATE postbell.notifications SET has_twin = true WHERE id = ANY(%(ids)s::uuid[]) AND NOT has_twin;

-- name: lock
SELECT count(*) FROM (SELECT FROM postbell.notifications WHERE id = ANY(%(ids)s::uuid[]) ORDER BY id FOR UPDATE) locked;

-- name: purge_sealed
-- Secret fields stay while a notification is yet to be made, unfinished, or dead but young enough to replay.
WITH purged AS (
    DELETE FROM postbell.sealed WHERE event_id = ANY(ARRAY(
        (SELECT event_id FROM postbell.sealed WHERE keep_until < now() LIMIT %(limit)s)
        UNION ALL
        (SELECT event_id FROM postbell.sealed s WHERE keep_until IS NULL AND NOT EXISTS (
            SELECT FROM postbell.notifications n
            WHERE n.event_id = s.event_id AND n.id >= (left(s.event_id::text, 14) || '0000-0000-000000000000')::uuid
              AND (n.state IN ('scheduled', 'queued', 'retrying') OR n.state = 'dead' AND n.expires_at > now())
            OFFSET 0)
         AND NOT EXISTS (
            SELECT FROM postbell.timers WHERE kind = 'page' AND key BETWEEN s.event_id || ':' AND s.event_id || ';')
         LIMIT %(limit)s)))
    RETURNING 1
)
SELECT count(*) FROM purged;

-- name: save_sinks
INSERT INTO postbell.status_sinks (name, states)
SELECT key, ARRAY(SELECT json_array_elements_text(value)) FROM json_each(%(sinks)s) ORDER BY key
ON CONFLICT (name) DO UPDATE SET states = excluded.states;

-- name: drop_other_sinks
WITH dropped AS (DELETE FROM postbell.status_sinks WHERE NOT %(sinks)s::jsonb ? name RETURNING name)
DELETE FROM postbell.timers WHERE tier = ANY(ARRAY(SELECT 'status.' || name FROM dropped));

-- name: save_templates
INSERT INTO postbell.templates (version, source)
SELECT key, value FROM json_each(%(templates)s) ORDER BY key
ON CONFLICT DO NOTHING;

-- name: load_templates
SELECT coalesce(json_object_agg(version, source), '{}')::text FROM postbell.templates
WHERE version = ANY(ARRAY(SELECT json_array_elements_text(%(versions)s)));
