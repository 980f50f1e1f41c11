-- name: append
-- A feed's row stays locked until the commit, so its numbers have no gap and become visible in order.
WITH new AS (
    SELECT recipient_id, id, content, row_number() OVER feed - count(*) OVER (PARTITION BY recipient_id) AS from_end
    FROM ROWS FROM (json_to_recordset(%(items)s) AS (recipient_id text, id uuid, content json)) WITH ORDINALITY item
    WHERE NOT EXISTS (SELECT FROM postbell.feed_items WHERE notification_id = item.id OFFSET 0)
    WINDOW feed AS (PARTITION BY recipient_id ORDER BY ordinality)
), head AS (
    INSERT INTO postbell.feeds AS old SELECT recipient_id, count(*) FROM new GROUP BY 1 ORDER BY 1
    ON CONFLICT (recipient_id) DO UPDATE SET last_seq = old.last_seq + excluded.last_seq
    RETURNING recipient_id, last_seq
), added AS (
    INSERT INTO postbell.feed_items (recipient_id, seq, notification_id, content)
    SELECT new.recipient_id, last_seq + from_end, id, content FROM new JOIN head ON head.recipient_id = new.recipient_id
)
SELECT pg_notify('postbell_feeds', signal) FROM json_array_elements_text(%(signals)s) signal;

-- name: signal
SELECT pg_notify('postbell_feeds', signal) FROM json_array_elements_text(%(signals)s) signal;

-- name: news
-- For each (recipient, after) the next items, and the feed's counts. Without `after` it starts at the end.
SELECT coalesce(json_agg(json_build_object(
    'last_seq', coalesce((SELECT last_seq FROM postbell.feeds WHERE recipient_id = wanted.value->>0), 0),
    'unread', (SELECT count(*) FROM postbell.feed_items
               WHERE recipient_id = wanted.value->>0 AND read_at IS NULL AND archived_at IS NULL),
    'items', ARRAY(
        SELECT json_build_array(seq, postbell.feed_item_as_json(i)) FROM postbell.feed_items i
        WHERE recipient_id = wanted.value->>0 AND seq > (wanted.value->>1)::bigint ORDER BY seq LIMIT %(limit)s)
) ORDER BY ordinality), '[]')::text
FROM json_array_elements(%(cursors)s) WITH ORDINALITY wanted;

-- name: page
SELECT json_build_object(
    'last_seq', coalesce((SELECT last_seq FROM postbell.feeds WHERE recipient_id = %(recipient)s), 0),
    'unread', (SELECT count(*) FROM postbell.feed_items
               WHERE recipient_id = %(recipient)s AND read_at IS NULL AND archived_at IS NULL),
    'messages', ARRAY(
        SELECT postbell.feed_item_as_json(i) FROM postbell.feed_items i
        WHERE recipient_id = %(recipient)s AND seq < %(before)s AND (archived_at IS NOT NULL) = %(archived)s
        ORDER BY seq DESC LIMIT %(limit)s))::text;

-- name: mark
-- Every mark shows that the item has arrived, and reading one shows that it was seen.
WITH wanted AS (
    SELECT i.recipient_id, i.seq, i.acked_at IS NULL AS is_first_sign
    FROM json_to_recordset(%(ranges)s) AS r (recipient_id text, first bigint, last bigint), LATERAL (
        SELECT * FROM postbell.feed_items
        WHERE recipient_id = r.recipient_id AND seq BETWEEN r.first AND r.last AND CASE %(mark)s::text
            WHEN 'ack' THEN acked_at IS NULL WHEN 'seen' THEN seen_at IS NULL
            WHEN 'read' THEN read_at IS NULL WHEN 'unread' THEN read_at IS NOT NULL
            WHEN 'archive' THEN archived_at IS NULL WHEN 'unarchive' THEN archived_at IS NOT NULL END
        ORDER BY seq FOR UPDATE) i
)
UPDATE postbell.feed_items i SET
    acked_at = coalesce(acked_at, now()),
    seen_at = CASE WHEN %(mark)s IN ('seen', 'read') THEN coalesce(seen_at, now()) ELSE seen_at END,
    read_at = CASE %(mark)s::text WHEN 'read' THEN now() WHEN 'unread' THEN NULL ELSE read_at END,
    archived_at = CASE %(mark)s::text WHEN 'archive' THEN now() WHEN 'unarchive' THEN NULL ELSE archived_at END
FROM wanted w WHERE (i.recipient_id, i.seq) = (w.recipient_id, w.seq)
RETURNING notification_id::text, is_first_sign;

-- name: note_read
-- The trail keeps the first reading, and a fallback that waits for one looks again.
WITH noted AS (
    UPDATE postbell.notifications SET read_at = now() WHERE id = ANY(%(ids)s::uuid[]) AND read_at IS NULL
    RETURNING fallback_id
)
UPDATE postbell.timers SET due_at = now()
WHERE kind = 'send' AND key = ANY(ARRAY(SELECT fallback_id::text FROM noted WHERE fallback_id IS NOT NULL));

-- name: trim
WITH trimmed AS (
    DELETE FROM postbell.feed_items WHERE notification_id = ANY(ARRAY(
        SELECT notification_id FROM postbell.feed_items
        WHERE notification_id < postbell.first_id_at(to_timestamp(%(before)s)) AND created_at < to_timestamp(%(before)s)
        LIMIT %(limit)s))
    RETURNING 1
)
SELECT count(*) FROM trimmed;
