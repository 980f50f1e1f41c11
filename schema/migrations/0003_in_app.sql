-- The in-app inbox. It is called a feed here, since `inbox` is the table of events that have been seen.

CREATE TABLE postbell.feeds (
    recipient_id text COLLATE "C" PRIMARY KEY,
    last_seq     bigint NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE postbell.feed_items (
    recipient_id    text COLLATE "C" NOT NULL,
    seq             bigint NOT NULL,
    notification_id uuid NOT NULL UNIQUE,
    created_at      timestamptz NOT NULL DEFAULT now(),
    acked_at        timestamptz,
    seen_at         timestamptz,
    read_at         timestamptz,
    archived_at     timestamptz,
    content         json NOT NULL,
    PRIMARY KEY (recipient_id, seq)
);
CREATE INDEX ON postbell.feed_items (recipient_id) WHERE read_at IS NULL AND archived_at IS NULL;

CREATE FUNCTION postbell.feed_item_as_json(i postbell.feed_items) RETURNS json
LANGUAGE sql STABLE PARALLEL SAFE
RETURN json_build_object(
    'seq', i.seq, 'id', i.notification_id, 'created_at', i.created_at, 'seen', i.seen_at IS NOT NULL,
    'read', i.read_at IS NOT NULL, 'archived', i.archived_at IS NOT NULL, 'content', i.content);
