-- Each time that a region took over. What the lost one did after `replicated_until` is not in this trail.
CREATE TABLE postbell.failovers (
    epoch            integer PRIMARY KEY,
    region           text NOT NULL,
    replicated_until timestamptz,  -- null if the database was restarted after its promotion
    fenced_at        timestamptz NOT NULL,  -- the end of the lost region's last lease
    promoted_at      timestamptz NOT NULL DEFAULT now(),
    actor            text NOT NULL
);

CREATE VIEW audit.failovers AS
SELECT epoch, region, replicated_until, fenced_at, promoted_at, actor FROM postbell.failovers;

-- How far each partition is in this trail. It is a time, since another region's Kafka has other offsets.
CREATE TABLE postbell.read_marks (
    topic       text NOT NULL,
    partition   integer NOT NULL,
    record_time float8 NOT NULL,
    PRIMARY KEY (topic, partition)
) WITH (fillfactor = 50);
