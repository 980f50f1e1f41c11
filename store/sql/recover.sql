-- name: routes
SELECT priority, channel, now() FROM postbell.notifications WHERE state = 'queued' GROUP BY 1, 2 ORDER BY 1, 2;

-- name: page
-- The longest queued first. Each gets a row of history, which is the recorded cause of any repeat.
WITH page AS (
    SELECT id, attempt, parent_id, updated_at FROM postbell.notifications
    WHERE state = 'queued' AND channel = %(channel)s AND priority = %(tier)s
      AND updated_at BETWEEN %(after_time)s::timestamptz AND %(until)s
      AND (updated_at, id) > (%(after_time)s::timestamptz, %(after_id)s::uuid)
    ORDER BY updated_at, id LIMIT %(limit)s
), noted AS (
    INSERT INTO postbell.history (notification_id, at, attempt, state, reason, detail, parent_id)
    SELECT id, now(), attempt, 'queued', %(reason)s, %(cause)s, parent_id FROM page
)
SELECT updated_at::text, id::text FROM page ORDER BY page.updated_at, page.id;
