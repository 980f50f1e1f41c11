-- The tables behind the audit views. They are Postbell's to change; the views are the contract.

CREATE TABLE postbell.sources (
    topic         text PRIMARY KEY,
    registered_at timestamptz NOT NULL DEFAULT now(),
    end_offsets   jsonb NOT NULL  -- by partition, at registration: what lies before is history
);

CREATE TABLE postbell.templates (
    version    text PRIMARY KEY,
    source     json NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE postbell.recipients (
    id         text COLLATE "C" PRIMARY KEY,
    name       text,
    email      text,
    phone      text,
    locale     text,
    timezone   text,
    active     boolean NOT NULL,
    attributes jsonb NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON postbell.recipients (lower(email)) WHERE email IS NOT NULL;
CREATE INDEX ON postbell.recipients (phone) WHERE phone IS NOT NULL;
CREATE INDEX ON postbell.recipients (id) WHERE NOT active;  -- keeps the worker's last look small

-- No foreign key: an opt-out may arrive before its recipient, and outlives them.
-- An empty channel, category or type means every one. A null value is a choice that was taken back.
CREATE TABLE postbell.preferences (
    recipient_id text COLLATE "C" NOT NULL,
    setting      text NOT NULL,
    channel      text NOT NULL,
    category     text NOT NULL,
    type         text NOT NULL,
    value        jsonb,
    changed_at   timestamptz NOT NULL,
    origin       text NOT NULL,
    PRIMARY KEY (recipient_id, setting, channel, category, type)
);

CREATE TABLE postbell.consent (LIKE postbell.preferences, recorded_at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON postbell.consent (recipient_id, changed_at);

CREATE FUNCTION postbell.preference_as_json(p postbell.preferences) RETURNS json
LANGUAGE sql STABLE PARALLEL SAFE
RETURN json_build_object(
    'recipient_id', p.recipient_id, 'setting', p.setting, 'channel', p.channel, 'category', p.category,
    'type', p.type, 'value', p.value, 'changed_at', date_part('epoch', p.changed_at));

CREATE TABLE postbell.subscriptions (
    topic         text COLLATE "C" NOT NULL,
    recipient_id  text COLLATE "C" NOT NULL,
    subscribed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (topic, recipient_id)
);
CREATE INDEX ON postbell.subscriptions (recipient_id);

CREATE TABLE postbell.devices (
    id            text COLLATE "C" PRIMARY KEY,  -- a hash of the token
    recipient_id  text COLLATE "C" NOT NULL,
    provider      text NOT NULL,
    token         text NOT NULL,
    app_version   text,
    registered_at timestamptz NOT NULL,
    state         text NOT NULL DEFAULT 'live' CHECK (state IN ('live', 'disabled', 'retired')),
    reason        text,
    ended_at      timestamptz
);
CREATE INDEX ON postbell.devices (recipient_id);
CREATE INDEX ON postbell.devices (registered_at) WHERE state <> 'retired';

-- Append-only. For an address and a kind, the latest row is the one in force.
CREATE TABLE postbell.suppressions (
    address_hash    text COLLATE "C" NOT NULL,
    kind            text NOT NULL,
    changed_at      timestamptz NOT NULL,
    active          boolean NOT NULL,
    origin          text NOT NULL,
    notification_id uuid,
    PRIMARY KEY (address_hash, kind, changed_at, active)
);

CREATE TABLE postbell.sealed_keys (name text PRIMARY KEY, sealed text NOT NULL);

-- Those who are told of changes of state.
CREATE TABLE postbell.status_sinks (name text PRIMARY KEY, states text[] NOT NULL);

-- Partitioned by hash, not by day: an identity must be unique across days.
CREATE TABLE postbell.inbox (
    identity    uuid PRIMARY KEY,
    fingerprint text NOT NULL,  -- a keyed hash of the content
    first_seen  bigint NOT NULL  -- milliseconds since the epoch
) PARTITION BY HASH (identity);
CREATE INDEX ON postbell.inbox (first_seen);

DO $$
BEGIN
    FOR part IN 0..7 LOOP
        EXECUTE format(
            'CREATE TABLE postbell.inbox_%1$s PARTITION OF postbell.inbox'
            ' FOR VALUES WITH (MODULUS 8, REMAINDER %1$s)', part);
    END LOOP;
END $$;

-- Ids begin with their millisecond, so a range of ids is a range of time.
CREATE TABLE postbell.events (
    id              uuid PRIMARY KEY,
    received_at     timestamptz NOT NULL,
    occurred_at     timestamptz NOT NULL,
    kafka_offset    bigint NOT NULL,
    kafka_partition integer NOT NULL,
    topic           text NOT NULL,
    source          text,
    source_id       text COLLATE "C",
    type            text,
    recipient_id    text COLLATE "C",
    correlation_id  text COLLATE "C" NOT NULL,
    traceparent     text,
    outcome         text NOT NULL,
    reason          text,
    detail          text,
    replayed_at     timestamptz,
    had_secrets     boolean NOT NULL,
    data            json,  -- of routed events only, with secret fields masked
    options         json,
    named           text[]  -- those besides its user whose data it holds: given inline, or its only recipient
) PARTITION BY RANGE (id);
CREATE INDEX ON postbell.events (source_id);
CREATE INDEX ON postbell.events (correlation_id);
CREATE INDEX ON postbell.events (recipient_id);
CREATE INDEX ON postbell.events (id) WHERE outcome = 'rejected';
CREATE INDEX ON postbell.events USING brin (received_at);

-- Encrypted and short-lived: a routed event's secret fields, or the whole record of any other event.
CREATE TABLE postbell.sealed (
    event_id   uuid PRIMARY KEY,
    content    text NOT NULL,
    keep_until timestamptz  -- null: for as long as a notification can need it
);
CREATE INDEX ON postbell.sealed (keep_until);

CREATE FUNCTION postbell.sealed_content(event uuid) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce((SELECT content FROM postbell.sealed WHERE event_id = event), 'purged');

CREATE FUNCTION postbell.event_as_json(e postbell.events) RETURNS json
LANGUAGE sql STABLE PARALLEL SAFE
RETURN json_build_object(
    'id', e.id, 'type', e.type, 'source', e.source, 'topic', e.topic, 'source_id', e.source_id,
    'occurred_at', date_part('epoch', e.occurred_at), 'correlation_id', e.correlation_id,
    'data', coalesce(e.data, '{}'), 'traceparent', e.traceparent, 'user_id', e.recipient_id,
    'sealed', CASE WHEN e.had_secrets THEN postbell.sealed_content(e.id) END);

CREATE TABLE postbell.notifications (
    id               uuid PRIMARY KEY,
    event_id         uuid NOT NULL,
    occurred_at      timestamptz NOT NULL,
    created_at       timestamptz NOT NULL,
    updated_at       timestamptz NOT NULL,
    expires_at       timestamptz NOT NULL,
    planned_at       timestamptz,
    released_at      timestamptz,  -- when it was first queued
    sent_at          timestamptz,
    delivered_at     timestamptz,
    read_at          timestamptz,
    attempt          integer NOT NULL DEFAULT 1,
    failures         integer NOT NULL DEFAULT 0,
    has_twin         boolean NOT NULL DEFAULT false,  -- a worker has had a replayed copy of its message
    is_erased        boolean NOT NULL DEFAULT false,  -- so its message cannot be rendered again
    -- Its event's, like occurred_at. Joining two tables of 400 partitions each takes seconds.
    source_id        text COLLATE "C",
    source           text NOT NULL,
    event_type       text NOT NULL,
    correlation_id   text COLLATE "C" NOT NULL,
    traceparent      text,
    rule             text NOT NULL,
    recipient_id     text COLLATE "C",
    channel          text NOT NULL,
    priority         text NOT NULL,
    state            text NOT NULL,
    reason           text,
    detail           text,
    provider         text,
    template_version text,
    address          text,
    profile          json,
    terms            json,
    cancel_key       text COLLATE "C",
    fallback_id      uuid,
    digest_id        uuid,
    parent_id        uuid,  -- of one device's copy of a push
    members          json
) PARTITION BY RANGE (id);
CREATE INDEX ON postbell.notifications (event_id);
CREATE INDEX ON postbell.notifications (recipient_id);
CREATE INDEX ON postbell.notifications (source_id);
CREATE INDEX ON postbell.notifications (correlation_id);
CREATE INDEX ON postbell.notifications ((lower(address) COLLATE "C")) WHERE parent_id IS NULL;
CREATE INDEX ON postbell.notifications USING brin (created_at);
CREATE INDEX ON postbell.notifications (cancel_key) WHERE cancel_key IS NOT NULL;
CREATE INDEX ON postbell.notifications (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX ON postbell.notifications (digest_id) WHERE digest_id IS NOT NULL;
CREATE INDEX ON postbell.notifications (channel, priority, updated_at) WHERE state = 'queued';
CREATE INDEX ON postbell.notifications (id) WHERE state IN ('scheduled', 'retrying');
CREATE INDEX ON postbell.notifications (id) WHERE state IN ('dead', 'expired');

CREATE TABLE postbell.digest_members (
    notification_id uuid PRIMARY KEY,
    key             text COLLATE "C" NOT NULL,
    position        bigint GENERATED ALWAYS AS IDENTITY
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON postbell.digest_members (key, position);

-- Append-only and free of personal data. A row with an outcome is a provider call.
CREATE TABLE postbell.history (
    notification_id uuid NOT NULL,
    at              timestamptz NOT NULL,
    due_at          timestamptz,
    attempt         integer NOT NULL,
    seconds         real,
    state           text,  -- null when a call's outcome came too late to change the state
    reason          text,
    detail          text,
    outcome         text,
    provider        text,
    message_id      text,
    segments        integer,
    country         text,
    cost            numeric,
    parent_id       uuid,
    UNIQUE (notification_id, attempt, outcome)
) PARTITION BY RANGE (notification_id);
CREATE INDEX ON postbell.history (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX ON postbell.history USING brin (at);

CREATE TABLE postbell.receipts (
    notification_id uuid NOT NULL,
    received_at     timestamptz NOT NULL DEFAULT now(),
    reported_at     timestamptz,
    provider        text NOT NULL,
    receipt_id      text NOT NULL,
    status          text NOT NULL,
    detail          text,
    PRIMARY KEY (notification_id, provider, receipt_id)
) PARTITION BY RANGE (notification_id);
CREATE INDEX ON postbell.receipts USING brin (received_at);

CREATE TABLE postbell.timers (
    kind    text NOT NULL,
    key     text COLLATE "C" NOT NULL,
    attempt integer NOT NULL DEFAULT 0,
    tier    text NOT NULL,
    due_at  timestamptz NOT NULL,
    stop_id bigint,
    cursor  text,  -- how far a job that goes page by page has come
    PRIMARY KEY (kind, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON postbell.timers (tier, due_at);
CREATE INDEX ON postbell.timers (stop_id) WHERE stop_id IS NOT NULL;

CREATE FUNCTION postbell.status_timers(id uuid, attempt integer, state text, reason text)
RETURNS TABLE (kind text, key text, tier text, due_at timestamptz, cursor text)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT 'status', concat_ws(' ', name, id, attempt, state), 'status.' || name, now(),
           json_build_object('notification_id', id, 'state', state, 'reason', reason, 'at', now())::text
    FROM postbell.status_sinks WHERE state = ANY(states);
END;

-- A stop covers what its scope and key name, narrowed by whichever other columns are set.
CREATE TABLE postbell.stops (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    effect     text NOT NULL CHECK (effect IN ('pause', 'cancel')),
    scope      text NOT NULL,
    key        text COLLATE "C" NOT NULL,
    rule       text,
    source     text,
    channel    text,
    event_type text,
    since      timestamptz,
    until      timestamptz,
    actor      text NOT NULL,
    note       text,
    created_at timestamptz NOT NULL DEFAULT now(),
    lifted_at  timestamptz,
    lifted_by  text
);
CREATE INDEX ON postbell.stops (key) WHERE lifted_at IS NULL;
CREATE INDEX ON postbell.stops (lifted_at) WHERE effect = 'pause';

CREATE FUNCTION postbell.stop_as_json(s postbell.stops) RETURNS json
LANGUAGE sql STABLE PARALLEL SAFE
RETURN json_build_object(
    'id', s.id, 'effect', s.effect, 'scope', s.scope, 'key', s.key, 'rule', s.rule, 'source', s.source,
    'channel', s.channel, 'event_type', s.event_type,
    'since', date_part('epoch', s.since), 'until', date_part('epoch', s.until));

CREATE TABLE postbell.api_keys (
    hash       bytea PRIMARY KEY,
    name       text NOT NULL,
    scopes     text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
CREATE UNIQUE INDEX ON postbell.api_keys (name) WHERE revoked_at IS NULL;

CREATE FUNCTION postbell.first_id_at(moment timestamptz) RETURNS uuid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN rpad(lpad(to_hex(greatest(0, floor(extract(epoch FROM moment - 'epoch') * 1000))::bigint), 12, '0'), 32, '0')::uuid;

-- ATTACH, unlike CREATE ... PARTITION OF, blocks neither readers nor writers.
CREATE FUNCTION postbell.make_partitions(moment timestamptz, days_ahead integer) RETURNS void
LANGUAGE plpgsql SET timezone = 'UTC' AS $$
DECLARE
    day timestamptz;
    parent text;
    child text;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('postbell.partitions'));
    FOR ahead IN 0..days_ahead LOOP
        day := date_trunc('day', moment) + make_interval(days => ahead);
        FOREACH parent IN ARRAY ARRAY['events', 'notifications', 'history', 'receipts'] LOOP
            child := parent || to_char(day, '_YYYYMMDD');
            CONTINUE WHEN EXISTS (
                SELECT FROM pg_class WHERE relname = child AND relnamespace = 'postbell'::regnamespace);
            EXECUTE format('CREATE TABLE postbell.%I (LIKE postbell.%I)', child, parent);
            IF parent IN ('history', 'receipts') THEN  -- unlike its other triggers, this is not inherited
                EXECUTE format(
                    'CREATE TRIGGER no_truncate BEFORE TRUNCATE ON postbell.%I'
                    ' EXECUTE FUNCTION postbell.refuse_change()', child);
            END IF;
            EXECUTE format(
                'ALTER TABLE postbell.%I ATTACH PARTITION postbell.%I FOR VALUES FROM (%L) TO (%L)',
                parent, child, postbell.first_id_at(day), postbell.first_id_at(day + interval '1 day'));
        END LOOP;
    END LOOP;
END $$;
