-- What auditors read: no payloads, and addresses masked.

CREATE SCHEMA audit;

CREATE FUNCTION audit.mask(address text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN strpos(address, '@') > 0 THEN left(address, 1) || '***@' || split_part(address, '@', -1)
    WHEN length(address) < 8 THEN '***'
    ELSE left(address, 2) || '***' || right(address, 3)
END;

CREATE VIEW audit.events AS
SELECT id AS event_id, source_id AS event_source_id, source, type AS event_type, recipient_id,
       correlation_id, outcome, reason, detail, occurred_at, received_at, replayed_at,
       topic, kafka_partition, kafka_offset, traceparent
FROM postbell.events;

CREATE VIEW audit.notifications AS
SELECT n.id AS notification_id, n.event_id, n.source_id AS event_source_id, n.source, n.event_type,
       n.correlation_id, n.rule, n.recipient_id, n.channel, n.priority,
       n.state AS delivery_state, n.reason, n.detail, n.provider, audit.mask(n.address) AS address,
       n.template_version, t.source->>'name' AS template, n.terms->>'category' AS category, n.digest_id,
       n.occurred_at, n.created_at, n.updated_at, n.expires_at, n.sent_at,
       n.delivered_at, n.read_at, n.traceparent
FROM postbell.notifications n
LEFT JOIN postbell.templates t ON t.version = n.template_version
WHERE n.parent_id IS NULL;

CREATE VIEW audit.pushes AS
SELECT id AS push_id, parent_id AS notification_id, terms->'device'->>'id' AS device_id,
       terms->'device'->>'provider' AS provider, state AS delivery_state, reason, detail, created_at, sent_at
FROM postbell.notifications
WHERE parent_id IS NOT NULL;

-- Two branches, so that each can use its index.
CREATE VIEW audit.attempts AS
SELECT notification_id, push_id, attempt, provider, outcome, detail, message_id AS provider_message_id,
       at AS called_at, seconds, segments, country, cost
FROM (
    SELECT notification_id, NULL::uuid AS push_id, attempt, provider, outcome, detail, message_id, at, seconds,
           segments, country, cost
    FROM postbell.history WHERE parent_id IS NULL
    UNION ALL
    SELECT parent_id, notification_id, attempt, provider, outcome, detail, message_id, at, seconds,
           segments, country, cost
    FROM postbell.history WHERE parent_id IS NOT NULL
) calls
WHERE outcome IS NOT NULL;

CREATE VIEW audit.changes AS
SELECT notification_id, at AS changed_at, state AS delivery_state, reason, detail, due_at
FROM postbell.history
WHERE state IS NOT NULL AND parent_id IS NULL;

CREATE VIEW audit.receipts AS
SELECT notification_id, provider, receipt_id, status, detail, reported_at, received_at
FROM postbell.receipts;

CREATE VIEW audit.consent AS
SELECT recipient_id, setting, nullif(channel, '') AS channel, nullif(category, '') AS category,
       nullif(type, '') AS event_type, value #>> '{}' AS value,
       CASE WHEN setting = 'enabled' THEN value::boolean END AS enabled, changed_at, origin, recorded_at
FROM postbell.consent;

CREATE VIEW audit.devices AS
SELECT id AS device_id, recipient_id, provider, app_version, state, reason, registered_at, ended_at
FROM postbell.devices;

CREATE VIEW audit.suppressions AS
SELECT address_hash, kind, active, changed_at, origin, notification_id FROM postbell.suppressions;

CREATE VIEW audit.stops AS
SELECT id AS stop_id, effect, scope, nullif(key, '') AS key, rule, source, channel, event_type, since, until,
       actor, note, created_at, lifted_at, lifted_by
FROM postbell.stops;

CREATE VIEW audit.templates AS
SELECT version AS template_version, source->>'name' AS name, source->>'locale' AS locale,
       source->>'channel' AS channel, source->'parts' AS parts, source->'layout' AS layout, created_at
FROM postbell.templates;
