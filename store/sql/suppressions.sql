-- name: key
INSERT INTO postbell.sealed_keys AS old (name, sealed) VALUES ('addresses', %(fresh)s)
ON CONFLICT (name) DO UPDATE SET sealed = CASE WHEN %(reseal)s THEN excluded.sealed ELSE old.sealed END
RETURNING sealed;

-- name: add
INSERT INTO postbell.suppressions (address_hash, kind, active, changed_at, origin, notification_id)
SELECT address_hash, kind, active, to_timestamp(changed_at), origin, notification_id
FROM json_to_recordset(%(changes)s) AS (
    address_hash text, kind text, active bool, changed_at float8, origin text, notification_id uuid)
ORDER BY 1, 2, 4
ON CONFLICT DO NOTHING;

-- name: in_force
-- For each address and kind, the latest change counts. At the same moment, a no wins.
SELECT address_hash, kind, changed_at, origin FROM (
    SELECT DISTINCT ON (address_hash, kind) * FROM postbell.suppressions
    WHERE address_hash = ANY(ARRAY(SELECT json_array_elements_text(%(hashes)s)))
    ORDER BY address_hash, kind, changed_at DESC, active DESC) latest
WHERE active;
