-- name: add_hold
INSERT INTO postbell.holds (recipient_id, since, until, note, actor)
VALUES (%(recipient_id)s, %(since)s, %(until)s, %(note)s, %(actor)s) RETURNING id;

-- name: release_hold
UPDATE postbell.holds SET released_at = now(), released_by = %(actor)s WHERE id = %(id)s AND released_at IS NULL RETURNING 1;

-- name: holds
SELECT hold_id, recipient_id, since, until, note, actor, created_at FROM audit.holds WHERE released_at IS NULL ORDER BY hold_id;
