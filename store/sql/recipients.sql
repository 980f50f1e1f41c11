-- name: save
-- Each row holds only the fields that were given. The others keep their value.
INSERT INTO postbell.recipients AS old (id, name, email, phone, locale, timezone, active, attributes)
SELECT r.id, r.name, r.email, r.phone, r.locale, r.timezone, coalesce(r.active, true),
       jsonb_strip_nulls(coalesce(known.attributes, '{}') || coalesce(given->'attributes', '{}'))
FROM jsonb_array_elements(%(recipients)s::jsonb) given
LEFT JOIN LATERAL (SELECT r, r.attributes FROM postbell.recipients r WHERE %(merge)s AND id = given->>'id' FOR UPDATE) known ON true,
     jsonb_populate_record(known.r, given) r
ON CONFLICT (id) DO UPDATE SET
    name = excluded.name, email = excluded.email, phone = excluded.phone, locale = excluded.locale,
    timezone = excluded.timezone, active = excluded.active, attributes = excluded.attributes, updated_at = now()
WHERE (old.name, old.email, old.phone, old.locale, old.timezone, old.active, old.attributes) IS DISTINCT FROM
      (excluded.name, excluded.email, excluded.phone, excluded.locale, excluded.timezone, excluded.active,
       excluded.attributes);

-- name: choose
-- Every change is kept as history, but the latest by its own time is the one in force.
WITH choice AS (
    SELECT DISTINCT recipient_id, channel, enabled, coalesce(to_timestamp(changed_at), now()) AS changed_at, origin,
           changed_at IS NULL AS undated
    FROM json_to_recordset(%(choices)s) AS (recipient_id text, channel text, enabled bool, changed_at float8, origin text)
), news AS (
    SELECT * FROM choice c WHERE NOT EXISTS (
        SELECT FROM postbell.consent h
        WHERE (h.recipient_id, h.channel, h.enabled, h.changed_at) = (c.recipient_id, c.channel, c.enabled, c.changed_at))
    AND NOT (undated AND EXISTS (
        SELECT FROM postbell.preferences p
        WHERE (p.recipient_id, p.channel, p.enabled) = (c.recipient_id, c.channel, c.enabled)))
), noted AS (
    INSERT INTO postbell.consent (recipient_id, channel, enabled, changed_at, origin)
    SELECT recipient_id, channel, enabled, changed_at, origin FROM news
)
INSERT INTO postbell.preferences AS old (recipient_id, channel, enabled, changed_at)
SELECT DISTINCT ON (recipient_id, channel) recipient_id, channel, enabled, changed_at FROM news
ORDER BY recipient_id, channel, changed_at DESC, enabled
ON CONFLICT (recipient_id, channel) DO UPDATE SET enabled = excluded.enabled, changed_at = excluded.changed_at
WHERE excluded.changed_at >= old.changed_at;

-- name: load
SELECT id, name, email, phone, locale, timezone, active, attributes FROM postbell.recipients WHERE id = %(id)s;
