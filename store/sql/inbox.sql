-- name: enter
-- In identity order, so that two routers with the same events cannot deadlock.
WITH entered AS (
    INSERT INTO postbell.inbox (identity, fingerprint, first_seen)
    SELECT key::uuid, value, %(first_seen)s FROM json_each_text(%(fingerprints)s) ORDER BY 1
    ON CONFLICT DO NOTHING
    RETURNING identity
)
SELECT translate(coalesce(json_agg(identity), '[]')::text, '-', '') FROM entered;

-- name: seen
-- A statement of its own, so that it sees what another router committed while `enter` waited.
SELECT translate(identity::text, '-', ''), fingerprint, first_seen
FROM postbell.inbox
WHERE identity = ANY(%(identities)s::uuid[]);

-- name: forget
WITH forgotten AS (
    DELETE FROM postbell.inbox WHERE identity = ANY(ARRAY(
        SELECT identity FROM postbell.inbox WHERE first_seen < %(before)s LIMIT %(limit)s))
    RETURNING 1
)
SELECT count(*) FROM forgotten;

-- name: routed
SELECT id::text FROM postbell.events WHERE id = ANY(%(ids)s::uuid[]) AND outcome = 'routed';
