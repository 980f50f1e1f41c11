-- name: record
INSERT INTO postbell.actions (actor, action, detail) VALUES (%(actor)s, %(action)s, %(detail)s);

-- name: latest
SELECT * FROM audit.actions WHERE %(before)s::bigint IS NULL OR action_id < %(before)s ORDER BY action_id DESC LIMIT %(limit)s;
