-- name: create
INSERT INTO postbell.api_keys (hash, name, scopes)
VALUES (decode(%(hash)s, 'hex'), %(name)s, ARRAY(SELECT json_array_elements_text(%(scopes)s)))
ON CONFLICT DO NOTHING RETURNING 1;

-- name: revoke
UPDATE postbell.api_keys SET revoked_at = now() WHERE name = %(name)s AND revoked_at IS NULL RETURNING 1;

-- name: list
SELECT name, array_to_string(scopes, ' ') AS scopes, created_at, revoked_at FROM postbell.api_keys ORDER BY created_at;

-- name: in_force
SELECT encode(hash, 'hex'), name, scopes FROM postbell.api_keys WHERE revoked_at IS NULL;
