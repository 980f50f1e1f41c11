-- Counts by hour, so that no dashboard scans the trail. Each statement that changes the trail appends its
-- differences, which locks nothing, and the scheduler folds them in. The views add both, so they are exact.

CREATE TABLE postbell.rollup_changes (
    subject  text NOT NULL,  -- events, notifications or spend
    hour     timestamptz NOT NULL,
    priority text NOT NULL DEFAULT '',
    channel  text NOT NULL DEFAULT '',
    provider text NOT NULL DEFAULT '',
    state    text NOT NULL DEFAULT '',
    reason   text NOT NULL DEFAULT '',
    country  text NOT NULL DEFAULT '',
    within   float8 NOT NULL DEFAULT 0,
    count    bigint NOT NULL,
    cost     numeric NOT NULL DEFAULT 0
) WITH (autovacuum_vacuum_scale_factor = 0);

CREATE TABLE postbell.rollups (
    LIKE postbell.rollup_changes,
    PRIMARY KEY (subject, hour, priority, channel, provider, state, reason, country, within)
) WITH (fillfactor = 80);
CREATE INDEX ON postbell.rollups (hour) WHERE state IN ('scheduled', 'queued', 'retrying');

CREATE FUNCTION postbell.hour_of(moment timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_bin('1 hour', moment, timestamptz '2000-01-01 00:00Z');

-- The least of these bounds that a wait is under, in seconds. 0 stands for no wait to measure.
CREATE FUNCTION postbell.latency_bound(wait interval) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(('{0.05,0.1,0.25,0.5,1,2,5,15,60,300,1800,Infinity}'::float8[])[
    1 + width_bucket(date_part('epoch', wait), '{0.05,0.1,0.25,0.5,1,2,5,15,60,300,1800}'::float8[])], 0);

CREATE FUNCTION postbell.roll_up_new_notifications() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postbell.rollup_changes (subject, hour, priority, channel, provider, state, reason, within, count)
    SELECT 'notifications', postbell.hour_of(created_at), priority, channel, coalesce(provider, ''), state,
           coalesce(reason, ''), postbell.latency_bound(sent_at - coalesce(planned_at, occurred_at)), count(*)
    FROM after WHERE parent_id IS NULL GROUP BY 2, 3, 4, 5, 6, 7, 8;
    RETURN NULL;
END $$;
CREATE TRIGGER roll_up_new AFTER INSERT ON postbell.notifications REFERENCING NEW TABLE AS after
EXECUTE FUNCTION postbell.roll_up_new_notifications();

CREATE FUNCTION postbell.roll_up_changed_notifications() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postbell.rollup_changes (subject, hour, priority, channel, provider, state, reason, within, count)
    SELECT 'notifications', postbell.hour_of(created_at), priority, channel, coalesce(provider, ''), state,
           coalesce(reason, ''), postbell.latency_bound(sent_at - coalesce(planned_at, occurred_at)), sum(sign)
    FROM (SELECT *, 1 AS sign FROM after UNION ALL SELECT *, -1 FROM before) n
    WHERE parent_id IS NULL GROUP BY 2, 3, 4, 5, 6, 7, 8 HAVING sum(sign) <> 0;
    RETURN NULL;
END $$;
CREATE TRIGGER roll_up_changed AFTER UPDATE ON postbell.notifications
REFERENCING OLD TABLE AS before NEW TABLE AS after
EXECUTE FUNCTION postbell.roll_up_changed_notifications();

CREATE FUNCTION postbell.roll_up_events() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postbell.rollup_changes (subject, hour, state, reason, count)
    SELECT 'events', postbell.hour_of(received_at), outcome, coalesce(reason, ''), count(*) FROM after GROUP BY 2, 3, 4;
    RETURN NULL;
END $$;
CREATE TRIGGER roll_up AFTER INSERT ON postbell.events REFERENCING NEW TABLE AS after
EXECUTE FUNCTION postbell.roll_up_events();

CREATE FUNCTION postbell.roll_up_spend() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO postbell.rollup_changes (subject, hour, provider, country, count, cost)
    SELECT 'spend', postbell.hour_of(at), coalesce(provider, ''), coalesce(country, ''), sum(segments),
           coalesce(sum(cost), 0)
    FROM after WHERE segments > 0 GROUP BY 2, 3, 4;
    RETURN NULL;
END $$;
CREATE TRIGGER roll_up AFTER INSERT ON postbell.history REFERENCING NEW TABLE AS after
EXECUTE FUNCTION postbell.roll_up_spend();

CREATE VIEW postbell.hourly AS SELECT * FROM postbell.rollups UNION ALL SELECT * FROM postbell.rollup_changes;

CREATE VIEW audit.hourly_notifications AS
SELECT hour, priority, channel, nullif(provider, '') AS provider, state AS delivery_state,
       nullif(reason, '') AS reason, nullif(within, 0) AS sent_within, sum(count)::bigint AS count
FROM postbell.hourly WHERE subject = 'notifications'
GROUP BY hour, priority, channel, hourly.provider, state, hourly.reason, within HAVING sum(count) <> 0;

CREATE VIEW audit.hourly_events AS
SELECT hour, state AS outcome, nullif(reason, '') AS reason, sum(count)::bigint AS count
FROM postbell.hourly WHERE subject = 'events' GROUP BY hour, state, hourly.reason HAVING sum(count) <> 0;

CREATE VIEW audit.hourly_spend AS
SELECT hour, provider, country, sum(count)::bigint AS segments, sum(cost) AS cost
FROM postbell.hourly WHERE subject = 'spend' GROUP BY hour, provider, country;
