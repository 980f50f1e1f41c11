-- name: register
-- The latest registration says whose a token is, and revives it. A row of a file without its own time may
-- be stale, so it only adds.
INSERT INTO postbell.devices AS old (id, recipient_id, provider, token, app_version, registered_at)
SELECT DISTINCT ON (id) id, recipient_id, provider, token, app_version, coalesce(to_timestamp(registered_at), now())
FROM ROWS FROM (json_to_recordset(%(devices)s) AS (
    id text, recipient_id text, provider text, token text, app_version text, registered_at float8)) WITH ORDINALITY d
WHERE registered_at IS NOT NULL OR %(live)s OR NOT EXISTS (SELECT FROM postbell.devices WHERE id = d.id)
ORDER BY id, registered_at DESC NULLS LAST, ordinality DESC
ON CONFLICT (id) DO UPDATE SET
    recipient_id = excluded.recipient_id, provider = excluded.provider, registered_at = excluded.registered_at,
    app_version = coalesce(excluded.app_version, old.app_version), state = 'live', reason = NULL, ended_at = NULL
WHERE %(live)s OR excluded.registered_at > greatest(old.registered_at, old.ended_at);

-- name: end
-- Not if it has been registered since the provider found it dead.
UPDATE postbell.devices d SET state = e.state, reason = e.reason, ended_at = now()
FROM json_to_recordset(%(endings)s) AS e (id text, recipient_id text, state text, reason text, as_of float8)
WHERE d.id = e.id AND d.recipient_id = e.recipient_id AND d.state <> 'retired' AND d.state <> e.state
  AND d.registered_at <= coalesce(to_timestamp(e.as_of), 'infinity')
RETURNING d.provider, d.state;

-- name: enable
WITH enabled AS (
    UPDATE postbell.devices SET state = 'live', reason = NULL, ended_at = NULL
    WHERE state = 'disabled' AND provider = %(provider)s RETURNING 1
)
SELECT count(*) FROM enabled;

-- name: age_out
UPDATE postbell.devices SET state = 'retired', reason = 'stale', ended_at = now()
WHERE id = ANY(ARRAY(
    SELECT id FROM postbell.devices WHERE state <> 'retired' AND registered_at < to_timestamp(%(before)s) LIMIT %(limit)s))
RETURNING provider, state;

-- name: of_recipient
SELECT * FROM audit.devices WHERE recipient_id = %(id)s ORDER BY registered_at;

-- name: counts
SELECT provider, app_version, state, reason, count(*) FROM audit.devices
WHERE state = 'live' OR ended_at > to_timestamp(%(since)s) GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4;
