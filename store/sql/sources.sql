-- name: registered
SELECT coalesce(json_object_agg(topic, json_build_object(
    'at', date_part('epoch', registered_at), 'end_offsets', end_offsets)), '{}')::text
FROM postbell.sources;

-- name: register
INSERT INTO postbell.sources (topic, end_offsets) VALUES (%(topic)s, %(end_offsets)s) ON CONFLICT DO NOTHING;

-- name: mark_read
INSERT INTO postbell.read_marks (topic, partition, record_time)
SELECT %(topic)s, key::int, value::float8 FROM json_each_text(%(times)s) ORDER BY 2
ON CONFLICT (topic, partition) DO UPDATE SET record_time = excluded.record_time;

-- name: read_marks
SELECT partition, record_time FROM postbell.read_marks WHERE topic = %(topic)s;
