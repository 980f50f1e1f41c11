-- name: registered
SELECT coalesce(json_object_agg(topic, json_build_object(
    'at', date_part('epoch', registered_at), 'end_offsets', end_offsets)), '{}')::text
FROM postbell.sources;

-- name: register
INSERT INTO postbell.sources (topic, end_offsets) VALUES (%(topic)s, %(end_offsets)s) ON CONFLICT DO NOTHING;
