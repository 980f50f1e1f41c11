CREATE TABLE postbell.campaigns (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name          text NOT NULL UNIQUE,
    event_type    text NOT NULL,
    sealed_data   text,  -- until it has ended
    rate          float8 NOT NULL,
    actor         text NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),
    cancelled_at  timestamptz,
    ended_at      timestamptz,
    waiting_for   text,
    flowing_since timestamptz,  -- the start of its ramp
    paced_at      timestamptz,
    credit        float8 NOT NULL DEFAULT 0  -- the members that its pace has earned and not yet used
);

-- The members of one time zone, and how far through them the campaign is.
CREATE TABLE postbell.campaign_waves (
    campaign_id bigint NOT NULL,
    zone        text NOT NULL,
    starts_at   timestamptz,
    members     bigint NOT NULL,
    reached     bigint NOT NULL DEFAULT 0,
    cursor      text COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (campaign_id, zone)
);

-- The snapshot. It is deleted when the campaign has ended, since the trail then has every member.
CREATE TABLE postbell.campaign_members (
    campaign_id  bigint NOT NULL,
    zone         text COLLATE "C" NOT NULL,
    recipient_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (campaign_id, zone, recipient_id)
);

CREATE VIEW audit.campaigns AS
SELECT name, 'campaign:' || name AS source, event_type, rate, actor, created_at, cancelled_at, ended_at,
       (SELECT coalesce(sum(members), 0)::bigint FROM postbell.campaign_waves WHERE campaign_id = c.id) AS members,
       (SELECT coalesce(sum(reached), 0)::bigint FROM postbell.campaign_waves WHERE campaign_id = c.id) AS reached
FROM postbell.campaigns c;
