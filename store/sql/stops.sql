-- name: add
-- A cancel also gets a timer, which marks what is waiting. What is queued is left to the workers.
WITH added AS (
    INSERT INTO postbell.stops (effect, scope, key, rule, source, channel, event_type, since, until, actor, note)
    SELECT effect, scope, key, rule, source, channel, event_type, to_timestamp(since), to_timestamp(until),
           %(actor)s, note
    FROM json_to_recordset(%(stops)s) AS (
        effect text, scope text, key text, rule text, source text, channel text, event_type text,
        since float8, until float8, note text)
    RETURNING id, effect
), timed AS (
    INSERT INTO postbell.timers (kind, key, tier, due_at)
    SELECT 'cancel', id, 'cancel', now() FROM added WHERE effect = 'cancel'
)
SELECT id FROM added;

-- name: show
SELECT * FROM audit.stops WHERE stop_id = %(id)s;

-- name: in_force
SELECT * FROM audit.stops WHERE lifted_at IS NULL AND key IS NULL
UNION SELECT * FROM audit.stops WHERE lifted_at IS NULL AND effect = 'pause'
ORDER BY stop_id;

-- name: load
SELECT coalesce(json_agg(postbell.stop_as_json(s)), '[]')::text FROM postbell.stops s
WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)::bigint));

-- name: lift
UPDATE postbell.stops SET lifted_at = now(), lifted_by = %(actor)s
WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)::bigint)) AND effect = 'pause' AND lifted_at IS NULL
RETURNING id;

-- name: retire
-- By then every event that a cancel could cover has come and gone.
WITH retired AS (
    UPDATE postbell.stops SET lifted_at = now(), lifted_by = 'retention' WHERE id = ANY(ARRAY(
        SELECT id FROM postbell.stops
        WHERE lifted_at IS NULL AND effect = 'cancel' AND greatest(created_at, until) < to_timestamp(%(before)s)
        LIMIT %(limit)s))
    RETURNING 1
)
SELECT count(*) FROM retired;

-- name: waiting
-- For each stop, a page of the waiting notifications that it might cover. Each scope has its own index.
SELECT s.id, ARRAY(
    SELECT id::text FROM (
        (SELECT id FROM postbell.notifications n
         WHERE s.scope = 'all' AND state IN ('scheduled', 'retrying') AND id > page.after
           AND n.rule = coalesce(s.rule, n.rule) AND n.channel = coalesce(s.channel, n.channel)
         ORDER BY id LIMIT %(limit)s)
        UNION ALL
        SELECT id FROM (
            SELECT id, state FROM postbell.notifications WHERE s.scope = 'recipient' AND recipient_id = s.key
            UNION ALL
            SELECT id, state FROM postbell.notifications WHERE s.scope = 'key' AND cancel_key = s.key
            UNION ALL
            SELECT id, state FROM postbell.notifications WHERE s.scope = 'event' AND (source_id = s.key
                OR event_id = CASE WHEN s.key ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN s.key::uuid END)
            OFFSET 0) named
        WHERE state IN ('scheduled', 'retrying') AND id > page.after
    ) found ORDER BY id LIMIT %(limit)s)
FROM json_to_recordset(%(pages)s) AS page (id bigint, after uuid) JOIN postbell.stops s USING (id);

-- name: rule_is_in_use
SELECT EXISTS (SELECT FROM postbell.notifications WHERE rule = %(rule)s AND state = 'queued')
    OR EXISTS (SELECT FROM postbell.notifications WHERE rule = %(rule)s AND state IN ('scheduled', 'retrying'));
