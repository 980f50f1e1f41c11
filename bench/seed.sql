-- One day of a made-up trail: an email and a text for each event, with their calls and receipts.
WITH made AS (
    SELECT n, %(day)s::timestamptz + (n - %(first)s) * %(step)s::interval AS at,
           (1000 + abs(hashint8(n)) %% %(people)s)::text AS person, n %% 200 AS luck,
           (ARRAY['critical', 'transactional', 'transactional', 'marketing'])[1 + n %% 4] AS priority
    FROM generate_series(%(first)s::bigint, %(last)s::bigint) n
), event AS MATERIALIZED (
    SELECT *, (left(postbell.first_id_at(at)::text, 14) || left(md5(n::text), 20))::uuid AS id FROM made
), note AS MATERIALIZED (
    SELECT n, at, person, priority, channel, id AS event_id,
           (left(id::text, 14) || left(md5(n || channel), 20))::uuid AS id,
           CASE channel WHEN 'email' THEN 'sendgrid' ELSE 'twilio' END AS provider,
           CASE channel WHEN 'email' THEN 'u' || person || '@example.com' ELSE '+1202' || 5000000 + person::int END AS address,
           CASE WHEN luck = 10 THEN 'dead' WHEN luck BETWEEN 11 AND 20 THEN 'suppressed' ELSE 'delivered' END AS state,
           CASE WHEN luck = 10 THEN 'missing_variable' WHEN luck BETWEEN 11 AND 20 THEN 'opted_out' END AS reason,
           at + make_interval(secs => 0.02 * 1.03 ^ luck) AS sent_at
    FROM event, unnest(ARRAY['email', 'sms']) channel WHERE luck <> 0
), events AS (
    INSERT INTO postbell.events (
        id, received_at, occurred_at, kafka_offset, kafka_partition, topic, source, source_id, type, recipient_id,
        correlation_id, outcome, reason, had_secrets, data)
    SELECT id, at, at, n, 0, 'orders', 'default', 'e' || n, 'order.shipped', person, 'c' || n / 3,
           CASE luck WHEN 0 THEN 'rejected' ELSE 'routed' END, CASE luck WHEN 0 THEN 'invalid_event' END, false,
           json_build_object('order_id', 'A-' || n)
    FROM event
), calls AS (
    INSERT INTO postbell.history (notification_id, at, attempt, seconds, state, outcome, provider, message_id, segments, country, cost)
    SELECT id, sent_at, 1, 0.05, 'sent', 'accepted', provider, md5(id::text), CASE channel WHEN 'sms' THEN 1 END,
           CASE channel WHEN 'sms' THEN 'US' END, CASE channel WHEN 'sms' THEN 0.008 END
    FROM note WHERE state = 'delivered'
), receipts AS (
    INSERT INTO postbell.receipts (notification_id, received_at, provider, receipt_id, status)
    SELECT id, sent_at + '2s', provider, md5(id::text), 'delivered' FROM note WHERE state = 'delivered'
)
INSERT INTO postbell.notifications (
    id, event_id, source_id, source, event_type, correlation_id, occurred_at, created_at, updated_at, expires_at, sent_at, rule, recipient_id, channel, priority,
    state, reason, provider, template_version, address, profile)
SELECT id, event_id, 'e' || n, 'default', 'order.shipped', 'c' || n / 3, at, at, sent_at,
       at + '1d', CASE state WHEN 'delivered' THEN sent_at END, 'order-shipped', person,
       channel, priority, state, reason, CASE state WHEN 'delivered' THEN provider END, %(versions)s::json->>channel, address,
       json_build_object('id', person, 'name', 'User ' || person, 'timezone', 'UTC')
FROM note;
