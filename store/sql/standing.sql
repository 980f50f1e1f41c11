-- name: look
-- All that can stop a batch, in one round trip. The router also asks for the profiles.
WITH wanted AS (SELECT ARRAY(SELECT json_array_elements_text(%(recipients)s)) AS ids)
SELECT json_build_object(
    'profiles', (
        SELECT coalesce(json_object_agg(id, json_strip_nulls(json_build_object(
            'id', id, 'name', name, 'email', email, 'phone', phone, 'locale', locale, 'timezone', timezone,
            'attributes', nullif(attributes, '{}')))), '{}')
        FROM postbell.recipients WHERE %(profiles)s AND id = ANY((SELECT ids FROM wanted)::text[])),
    'inactive', ARRAY(
        SELECT id FROM postbell.recipients WHERE NOT active AND id = ANY((SELECT ids FROM wanted)::text[])),
    'devices', ARRAY(
        SELECT json_build_object('id', id, 'recipient_id', recipient_id, 'provider', provider, 'token', token)
        FROM postbell.devices WHERE %(devices)s AND state = 'live' AND recipient_id = ANY((SELECT ids FROM wanted)::text[])
        ORDER BY registered_at DESC),
    'preferences', ARRAY(
        SELECT postbell.preference_as_json(p) FROM postbell.preferences p
        WHERE value IS NOT NULL AND recipient_id = ANY((SELECT ids FROM wanted)::text[])),
    'stops', ARRAY(
        SELECT postbell.stop_as_json(s) FROM postbell.stops s
        WHERE lifted_at IS NULL
          AND key = ANY((SELECT ids || ARRAY(SELECT json_array_elements_text(%(keys)s)) FROM wanted)::text[])
        ORDER BY id)
)::text;
