-- name: fold
WITH taken AS (
    DELETE FROM postbell.rollup_changes WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM postbell.rollup_changes LIMIT %(limit)s FOR UPDATE SKIP LOCKED))
    RETURNING *
), added AS (
    INSERT INTO postbell.rollups AS old
    SELECT subject, hour, priority, channel, provider, state, reason, country, within, sum(count), sum(cost)
    FROM taken GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9 HAVING sum(count) <> 0 ORDER BY 1, 2, 3, 4, 5, 6, 7, 8, 9
    ON CONFLICT ON CONSTRAINT rollups_pkey DO UPDATE SET count = old.count + excluded.count, cost = old.cost + excluded.cost
)
SELECT count(*) FROM taken;

-- name: drop_emptied
DELETE FROM postbell.rollups WHERE state IN ('scheduled', 'queued', 'retrying') AND count = 0;

-- name: event_counts
SELECT state AS outcome, nullif(reason, '') AS reason, sum(count)::bigint AS count FROM postbell.hourly
WHERE subject = 'events' AND hour >= postbell.hour_of(to_timestamp(%(since)s))
GROUP BY 1, 2 HAVING sum(count) <> 0 ORDER BY 1 DESC, 2;

-- name: notification_counts
-- Those made since then, and older ones that are still unfinished.
SELECT channel, priority, state, nullif(reason, '') AS reason, sum(count)::bigint AS count FROM postbell.hourly
WHERE subject = 'notifications'
  AND (hour >= postbell.hour_of(to_timestamp(%(since)s)) OR state IN ('scheduled', 'queued', 'retrying'))
GROUP BY 1, 2, 3, 4 HAVING sum(count) <> 0 ORDER BY 1, 2, 3, 4;

-- name: funnel
SELECT priority, channel, provider, state, reason, within, sum(count)::bigint AS count FROM postbell.hourly
WHERE subject = 'notifications' AND hour >= to_timestamp(%(since)s) GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(count) <> 0;

-- name: over_time
SELECT floor((date_part('epoch', hour) - %(since)s) / %(step)s)::int AS slot, state, sum(count)::bigint AS count
FROM postbell.hourly WHERE subject = 'notifications' AND hour >= to_timestamp(%(since)s) GROUP BY 1, 2;

-- name: spend
SELECT country, sum(count)::bigint AS segments, sum(cost)::float8 AS cost FROM postbell.hourly
WHERE subject = 'spend' AND hour >= to_timestamp(%(since)s) GROUP BY 1 ORDER BY 3 DESC, 2 DESC;
