-- name: transition
-- A move counts if it is legal and about the current attempt. What a provider reports counts whatever the
-- attempt, and every call is kept in history, once, even when it changes nothing.
WITH move AS (
    SELECT * FROM json_to_recordset(%(moves)s) AS (
        id uuid, attempt int, failures int, state text, reason text, detail text, due_at float8,
        stop_id bigint, digest_key text, digest_id uuid, replay bool, unchanged bool, pins json,
        outcome text, provider text, called_at float8, seconds real, message_id text, call_detail text,
        segments int, country text, cost numeric, parent_id uuid)
), moved AS (
    UPDATE postbell.notifications n SET
        state = m.state,
        reason = m.reason,
        detail = m.detail,
        updated_at = now(),
        attempt = CASE WHEN m.outcome IS NOT NULL OR m.replay THEN greatest(n.attempt, m.attempt + 1) ELSE n.attempt END,
        failures = m.failures,
        provider = coalesce(m.provider, n.provider),
        sent_at = CASE WHEN m.outcome = 'accepted' THEN to_timestamp(m.called_at + m.seconds) 
                       WHEN m.state IN ('sent', 'delivered', 'bounced') THEN coalesce(n.sent_at, now()) ELSE n.sent_at END,
        released_at = CASE WHEN m.state = 'queued' THEN coalesce(n.released_at, now())
                           WHEN m.replay IS NULL THEN n.released_at END,
        digest_id = m.digest_id,
        delivered_at = CASE WHEN m.state = 'delivered' THEN now() ELSE n.delivered_at END,
        priority = coalesce(m.pins->>'priority', n.priority),
        expires_at = coalesce(to_timestamp((m.pins->>'expires_at')::float8), n.expires_at),
        template_version = coalesce(m.pins->>'template_version', n.template_version),
        address = CASE WHEN m.pins IS NULL THEN n.address ELSE m.pins->>'address' END,
        profile = coalesce(m.pins->'profile', n.profile),
        planned_at = CASE WHEN m.pins IS NULL THEN n.planned_at ELSE to_timestamp((m.pins->>'planned_at')::float8) END,
        terms = CASE WHEN m.pins IS NULL THEN n.terms ELSE m.pins->'terms' END,
        cancel_key = CASE WHEN m.pins IS NULL THEN n.cancel_key ELSE m.pins->'terms'->>'cancel_key' END,
        members = coalesce(m.pins->'members', n.members)
    FROM move m
    WHERE n.id = m.id AND n.id = ANY(%(ids)s::uuid[])
      AND n.state || '>' || m.state = ANY(%(legal)s::text[])
      AND (n.attempt = m.attempt OR m.state IN ('sent', 'delivered', 'bounced'))
      AND (n.state = ANY(%(unfinished)s::text[]) OR m.state <> ALL(%(unfinished)s::text[]) OR m.replay)
    RETURNING n.id, n.attempt, n.priority, n.fallback_id, n.parent_id, n.state, n.reason, m.due_at, m.stop_id, m.digest_key, m.unchanged
), noted AS (
    INSERT INTO postbell.history (
        notification_id, at, attempt, state, reason, detail, due_at, outcome, provider, seconds, message_id,
        segments, country, cost, parent_id)
    SELECT m.id, coalesce(to_timestamp(m.called_at), now()), m.attempt,
           CASE WHEN counted THEN m.state END, CASE WHEN counted THEN m.reason END,
           coalesce(m.call_detail, m.detail), CASE WHEN counted THEN to_timestamp(m.due_at) END,
           m.outcome, m.provider, m.seconds, m.message_id, m.segments, m.country, m.cost, m.parent_id
    FROM (SELECT *, id IN (SELECT id FROM moved) AS counted FROM move) m
    WHERE m.outcome IS NOT NULL OR counted AND m.state <> 'queued' AND m.unchanged IS NULL
    ON CONFLICT DO NOTHING
), timed AS (
    INSERT INTO postbell.timers (kind, key, attempt, tier, due_at, stop_id)
    SELECT 'send', id, attempt, priority, to_timestamp(due_at), stop_id FROM moved
    WHERE due_at IS NOT NULL AND digest_key IS NULL
    ON CONFLICT (kind, key) DO UPDATE
    SET attempt = excluded.attempt, tier = excluded.tier, due_at = excluded.due_at, stop_id = excluded.stop_id
), announced AS (
    INSERT INTO postbell.timers (kind, key, tier, due_at, cursor)
    SELECT t.* FROM moved, postbell.status_timers(id, attempt, state, reason) t
    WHERE parent_id IS NULL AND unchanged IS NULL AND EXISTS (SELECT FROM postbell.status_sinks)
    ON CONFLICT DO NOTHING
), woken AS (
    -- A fallback looks again whenever the step before it changes.
    UPDATE postbell.timers SET due_at = now()
    WHERE kind = 'send' AND key = ANY(ARRAY(
        SELECT fallback_id::text FROM moved
        WHERE fallback_id IS NOT NULL AND unchanged IS NULL))
)
SELECT coalesce(json_agg(id), '[]')::text FROM moved;

-- name: best_copies
-- For each push, and each time that it was split, the state of the device that got furthest.
SELECT DISTINCT ON (1, 2) parent_id::text, (terms->'device'->>'generation')::int, state, reason, detail, provider
FROM postbell.notifications
WHERE parent_id = ANY(%(ids)s::uuid[]) AND id BETWEEN %(first)s::uuid AND %(last)s::uuid
ORDER BY 1, 2, array_position(%(ranking)s::text[], state), id;
