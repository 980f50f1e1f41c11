-- name: save
-- A new role or password ends the user's sessions.
WITH ended AS (DELETE FROM postbell.sessions WHERE user_name = %(name)s)
INSERT INTO postbell.users (name, role, password) VALUES (%(name)s, %(role)s, %(password)s)
ON CONFLICT (name) DO UPDATE SET role = excluded.role, password = excluded.password, tries = 0;

-- name: remove
DELETE FROM postbell.users WHERE name = %(name)s RETURNING 1;

-- name: list
SELECT name, role, created_at FROM postbell.users ORDER BY name;

-- name: count_try
UPDATE postbell.users SET
    tries = CASE WHEN trying_since < now() - make_interval(secs => %(span)s) THEN 1 ELSE tries + 1 END,
    trying_since = CASE WHEN trying_since < now() - make_interval(secs => %(span)s) THEN now() ELSE trying_since END
WHERE name = %(name)s RETURNING password, tries;

-- name: add_session
WITH expired AS (DELETE FROM postbell.sessions WHERE expires_at < now()),
     known AS (UPDATE postbell.users SET tries = 0 WHERE name = %(name)s RETURNING name)
INSERT INTO postbell.sessions (hash, user_name, uses_left, expires_at)
SELECT %(hash)s, name, %(uses)s, now() + make_interval(secs => %(life)s) FROM known RETURNING 1;

-- name: use_link
UPDATE postbell.sessions SET uses_left = uses_left - 1
WHERE hash = %(hash)s AND uses_left > 0 AND expires_at > now() RETURNING user_name;

-- name: session
SELECT name, role FROM postbell.sessions JOIN postbell.users ON name = user_name
WHERE hash = %(hash)s AND uses_left IS NULL AND expires_at > now();

-- name: end_session
DELETE FROM postbell.sessions WHERE hash = %(hash)s;
