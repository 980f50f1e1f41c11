-- name: subscribe
INSERT INTO postbell.subscriptions (topic, recipient_id)
SELECT %(topic)s, id FROM json_array_elements_text(%(ids)s) id ORDER BY id
ON CONFLICT DO NOTHING;

-- name: unsubscribe
DELETE FROM postbell.subscriptions
WHERE topic = %(topic)s AND recipient_id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)));

-- name: pages
-- For each request, the next subscribers that the topic already had at that time.
SELECT ARRAY(
    SELECT recipient_id FROM postbell.subscriptions
    WHERE topic = wanted.value->>0 AND recipient_id > wanted.value->>1
      AND subscribed_at <= to_timestamp((wanted.value->>2)::float8)
    ORDER BY recipient_id LIMIT %(limit)s)
FROM json_array_elements(%(pages)s) WITH ORDINALITY wanted ORDER BY ordinality;
