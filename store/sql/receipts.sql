-- name: add
INSERT INTO postbell.receipts (notification_id, provider, receipt_id, status, detail, reported_at)
SELECT notification_id, %(provider)s, id, status, detail, to_timestamp(reported_at)
FROM json_to_recordset(%(receipts)s) AS (notification_id uuid, id text, status text, detail text, reported_at float8)
ON CONFLICT DO NOTHING
RETURNING notification_id::text, receipt_id;

