-- name: usage
-- By country and the first digits of the number. A code counts as used if a verifying event for its recipient,
-- or with its correlation id, came before the next code for them did and before it was long expired.
WITH text AS (
    SELECT n.*, h.country, h.segments, h.cost,
           n.priority = ANY(ARRAY(SELECT json_array_elements_text(%(urgent)s))) AS is_code
    FROM postbell.notifications n,
         LATERAL (SELECT min(country) AS country, sum(segments) AS segments, sum(cost) AS cost
                  FROM postbell.history WHERE notification_id = n.id) h
    WHERE n.id >= postbell.first_id_at(to_timestamp(%(since)s)) AND n.channel = %(channel)s AND h.segments > 0
), timed AS (
    SELECT *, least(lead(occurred_at) OVER (PARTITION BY recipient_id, is_code ORDER BY occurred_at),
                    expires_at + interval '15 minutes') AS superseded_at
    FROM text
), verified AS MATERIALIZED (
    SELECT recipient_id, correlation_id, occurred_at FROM postbell.events
    WHERE id >= postbell.first_id_at(to_timestamp(%(since)s)) AND type = %(verified)s AND outcome <> 'rejected'
), used AS (
    SELECT t.id FROM timed t JOIN verified v USING (recipient_id)
    WHERE v.occurred_at >= t.occurred_at AND v.occurred_at < t.superseded_at
    UNION
    SELECT t.id FROM timed t JOIN verified v USING (correlation_id)
)
SELECT country, left(address, %(digits)s + 1) AS prefix, count(*) AS texts, sum(segments)::bigint AS segments,
       sum(cost)::float8 AS cost, count(*) FILTER (WHERE is_code) AS codes,
       count(used.id) FILTER (WHERE is_code) AS codes_used
FROM timed LEFT JOIN used USING (id)
GROUP BY 1, 2 ORDER BY count(*) DESC, 1, 2 LIMIT 200;
