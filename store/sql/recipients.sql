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
-- A snapshot, such as a nightly export, changes only what differs, and cannot undo a no from elsewhere.
WITH choice AS (
    SELECT DISTINCT recipient_id, setting, channel, category, type, value, origin, snapshot,
           coalesce(to_timestamp(changed_at), statement_timestamp()) AS changed_at
    FROM json_to_recordset(%(choices)s) AS (
        recipient_id text, setting text, channel text, category text, type text, value jsonb,
        changed_at float8, origin text, snapshot bool)
), news AS (
    SELECT recipient_id, setting, channel, category, type, value, changed_at, origin FROM choice c
    WHERE NOT EXISTS (
        SELECT FROM postbell.consent h
        WHERE (h.recipient_id, h.changed_at, h.setting, h.channel, h.category, h.type, h.value)
            = (c.recipient_id, c.changed_at, c.setting, c.channel, c.category, c.type, c.value) OFFSET 0)
    AND NOT (snapshot AND EXISTS (
        SELECT FROM postbell.preferences p
        WHERE (p.recipient_id, p.setting, p.category, p.type) = (c.recipient_id, c.setting, '', '')
          AND (p.channel = c.channel AND p.value = c.value
               OR p.channel IN ('', c.channel) AND p.value = 'false' AND c.value = 'true' AND 
                  split_part(p.origin, ':', 1) <> split_part(c.origin, ':', 1))))
), noted AS (
    INSERT INTO postbell.consent SELECT * FROM news
)
INSERT INTO postbell.preferences AS old
SELECT DISTINCT ON (recipient_id, setting, channel, category, type) * FROM news
ORDER BY recipient_id, setting, channel, category, type, changed_at DESC, value
ON CONFLICT (recipient_id, setting, channel, category, type) DO UPDATE
SET value = excluded.value, changed_at = excluded.changed_at, origin = excluded.origin
WHERE excluded.changed_at >= old.changed_at;

-- name: lock_preferences
SELECT pg_advisory_xact_lock(hashtext('postbell.preferences'), hashtext(%(id)s));

-- name: load_preferences
SELECT coalesce(json_agg(postbell.preference_as_json(p)), '[]')::text FROM postbell.preferences p
WHERE recipient_id = %(id)s AND value IS NOT NULL;

-- name: load
SELECT id, name, email, phone, locale, timezone, active, attributes FROM postbell.recipients WHERE id = %(id)s;

-- name: with_address
SELECT id FROM postbell.recipients WHERE lower(email) = %(address)s OR phone = %(address)s ORDER BY id LIMIT 10;
