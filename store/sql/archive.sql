-- name: add_part
INSERT INTO postbell.archive_parts (kind, day, first_id, rows, earliest, latest, sha256, subjects, file, content)
VALUES (%(kind)s, %(day)s, %(first_id)s, %(rows)s, %(earliest)s, %(latest)s, %(sha256)s,
        ARRAY(SELECT json_array_elements_text(%(subjects)s)::int), %(file)s, %(content)s)
RETURNING id;

-- name: replace_part
UPDATE postbell.archive_parts SET sha256 = %(sha256)s, file = %(file)s, content = %(content)s,
    subjects = ARRAY(SELECT json_array_elements_text(%(subjects)s)::int)
WHERE id = %(id)s;

-- name: read_part
SELECT kind, day, first_id::text, sha256, file, content FROM postbell.archive_parts WHERE id = %(id)s;

-- name: lock_part
SELECT FROM postbell.archive_parts WHERE id = %(id)s FOR UPDATE;

-- name: find_parts
SELECT id FROM postbell.archive_parts
WHERE (%(kind)s::text IS NULL OR kind = %(kind)s)
  AND (%(subjects)s::text IS NULL OR subjects && %(subjects)s::int[])
  AND latest >= coalesce(%(since)s::timestamptz, '-infinity') AND earliest <= coalesce(%(until)s::timestamptz, 'infinity')
ORDER BY day, first_id;
