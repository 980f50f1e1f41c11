-- name: notifications
SELECT id::text FROM postbell.find_addressed(%(id)s, %(address)s, NULL);

-- name: consent
SELECT coalesce(json_agg(c ORDER BY changed_at, recorded_at), '[]')::text FROM audit.consent c
WHERE recipient_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)));

-- name: suppressions
SELECT coalesce(json_agg(s ORDER BY changed_at, active), '[]')::text FROM audit.suppressions s
WHERE address_hash = ANY(ARRAY(SELECT json_array_elements_text(%(hashes)s)));
