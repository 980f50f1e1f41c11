-- name: add
-- A cancel also gets a timer, which marks what is waiting. What is queued is left to the workers.
WITH added AS (
    INSERT INTO postbell.stops (effect, scope, key, rule, source, channel, since, until, actor, note)
    SELECT effect, scope, key, rule, source, channel, to_timestamp(since), to_timestamp(until), %(actor)s, note
    FROM json_to_recordset(%(stops)s) AS (
        effect text, scope text, key text, rule text, source text, channel text, since float8, until float8, note text)
    RETURNING id, effect
), timed AS (
    INSERT INTO postbell.timers (kind, key, tier, due_at)
    SELECT 'cancel', id, 'cancel', now() FROM added WHERE effect = 'cancel'
)
SELECT id FROM added;

-- name: show
SELECT * FROM audit.stops WHERE stop_id = %(id)s;

-- name: in_force
SELECT * FROM audit.stops WHERE lifted_at IS NULL AND key IS NULL ORDER BY stop_id;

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
-- A page of what a stop might cover.
SELECT id::text FROM postbell.notifications
WHERE state IN ('scheduled', 'retrying') AND id > %(after)s::uuid
  AND (%(rule)s::text IS NULL OR rule = %(rule)s) AND (%(channel)s::text IS NULL OR channel = %(channel)s)
ORDER BY id LIMIT %(limit)s;

-- name: rule_is_in_use
SELECT EXISTS (SELECT FROM postbell.notifications WHERE rule = %(rule)s AND state = 'queued')
    OR EXISTS (SELECT FROM postbell.notifications WHERE rule = %(rule)s AND state IN ('scheduled', 'retrying'));
