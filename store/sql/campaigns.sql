-- name: create
INSERT INTO postbell.campaigns (name, event_type, sealed_data, rate, actor)
VALUES (%(name)s, %(event_type)s, %(sealed_data)s, %(rate)s, %(actor)s)
ON CONFLICT DO NOTHING RETURNING id;

-- name: zones
SELECT id, timezone FROM postbell.recipients WHERE id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)));

-- name: profiles
SELECT coalesce(json_agg(r), '[]')::text FROM (
    SELECT id, name, email, phone, locale, timezone, attributes FROM postbell.recipients
    WHERE id > %(after)s ORDER BY id LIMIT %(limit)s) r;

-- name: add_members
INSERT INTO postbell.campaign_members SELECT %(id)s, value, key FROM json_each_text(%(zones)s)
ON CONFLICT DO NOTHING;

-- name: count_members
SELECT zone, count(*) FROM postbell.campaign_members WHERE campaign_id = %(id)s GROUP BY zone;

-- name: add_waves
INSERT INTO postbell.campaign_waves (campaign_id, zone, starts_at, members)
SELECT %(id)s, zone, to_timestamp(starts_at), members
FROM json_to_recordset(%(waves)s) AS (zone text, starts_at float8, members bigint);

-- name: load
SELECT coalesce(json_agg(c ORDER BY id), '[]')::text FROM (
    SELECT id, name, event_type, sealed_data, rate, waiting_for, credit,
           cancelled_at IS NOT NULL AS is_cancelled, ended_at IS NOT NULL AS has_ended,
           date_part('epoch', flowing_since) AS flowing_since, date_part('epoch', paced_at) AS paced_at,
           ARRAY(SELECT id FROM postbell.stops WHERE lifted_at IS NULL AND effect = 'pause' AND key = c.name
                 AND scope = 'event' AND source = 'campaign:' || c.name) AS pauses,
           ARRAY(SELECT json_build_object('zone', zone, 'starts_at', date_part('epoch', starts_at), 'members', members,
                                          'reached', reached, 'cursor', cursor)
                 FROM postbell.campaign_waves WHERE campaign_id = c.id ORDER BY starts_at, zone) AS waves
    FROM postbell.campaigns c WHERE %(name)s::text IS NULL OR name = %(name)s ORDER BY id DESC LIMIT 100) c;

-- name: members
SELECT recipient_id FROM postbell.campaign_members
WHERE campaign_id = %(id)s AND zone = %(zone)s AND recipient_id > %(after)s ORDER BY recipient_id LIMIT %(limit)s;

-- name: advance
-- Only from where it was, so that a page that two schedulers did counts once.
UPDATE postbell.campaign_waves SET cursor = %(to)s, reached = reached + %(count)s
WHERE campaign_id = %(id)s AND zone = %(zone)s AND cursor = %(after)s;

-- name: note_pace
UPDATE postbell.campaigns SET waiting_for = %(waiting_for)s, flowing_since = to_timestamp(%(flowing_since)s),
    paced_at = to_timestamp(%(now)s), credit = %(credit)s
WHERE id = %(id)s;

-- name: held_back
-- Recent marketing that providers cannot take, counted no further than needed.
SELECT count(*) FROM (
    SELECT FROM postbell.notifications
    WHERE state IN ('scheduled', 'retrying') AND id >= postbell.first_id_at(to_timestamp(%(since)s))
      AND priority = %(tier)s AND channel = ANY(ARRAY(SELECT json_array_elements_text(%(channels)s)))
      AND reason IN ('breaker_open', 'provider_busy', 'over_budget', 'rule_ceiling', 'paused')
    LIMIT %(limit)s) held;

-- name: has_unfinished
SELECT EXISTS (
    SELECT FROM postbell.notifications n
    WHERE (state = 'queued' OR state IN ('scheduled', 'retrying')) AND priority = %(tier)s
      AND source = 'campaign:' || %(name)s);

-- name: cancel
UPDATE postbell.campaigns SET cancelled_at = now() WHERE id = %(id)s AND cancelled_at IS NULL;

-- name: drop_members
WITH dropped AS (
    DELETE FROM postbell.campaign_members WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM postbell.campaign_members WHERE campaign_id = %(id)s LIMIT %(limit)s))
    RETURNING 1
)
SELECT count(*) FROM dropped;

-- name: end
UPDATE postbell.campaigns SET ended_at = now(), sealed_data = NULL, waiting_for = NULL WHERE id = %(id)s;

-- name: outcomes
-- A member for whom no rule's condition held has an event and no notification.
SELECT channel, state, reason, count(*) FROM (
    SELECT channel, state, reason FROM postbell.notifications
    WHERE source_id = %(name)s AND source = 'campaign:' || %(name)s AND parent_id IS NULL AND members IS NULL
    UNION ALL
    SELECT NULL, outcome, reason FROM postbell.events
    WHERE source_id = %(name)s AND source = 'campaign:' || %(name)s AND outcome <> 'routed') outcomes
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;
