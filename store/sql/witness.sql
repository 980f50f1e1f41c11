-- name: prepare
SELECT pg_advisory_xact_lock(hashtext('postbell.witness'));
CREATE SCHEMA IF NOT EXISTS postbell_witness;
CREATE TABLE IF NOT EXISTS postbell_witness.leases (
    namespace    text PRIMARY KEY,
    region       text NOT NULL,
    epoch        integer NOT NULL DEFAULT 1,
    active_epoch integer NOT NULL DEFAULT 1,  -- it is behind while a promotion is under way
    leased_until timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE IF NOT EXISTS postbell_witness.receipts (
    namespace text NOT NULL,
    id        bigint GENERATED ALWAYS AS IDENTITY,
    provider  text NOT NULL,
    sealed    text NOT NULL,
    PRIMARY KEY (namespace, id)
);

-- name: enrol
INSERT INTO postbell_witness.leases (namespace, region, epoch, active_epoch)
VALUES (%(namespace)s, %(region)s, %(epoch)s, %(epoch)s) ON CONFLICT DO NOTHING;

-- name: read
SELECT region, epoch, active_epoch, date_part('epoch', leased_until), date_part('epoch', leased_until - now())
FROM postbell_witness.leases WHERE namespace = %(namespace)s;

-- name: renew
UPDATE postbell_witness.leases SET leased_until = greatest(leased_until, now() + make_interval(secs => %(seconds)s))
WHERE namespace = %(namespace)s AND region = %(region)s AND epoch = active_epoch
RETURNING epoch;

-- name: raise_epoch
UPDATE postbell_witness.leases SET region = %(region)s, epoch = epoch + 1
WHERE namespace = %(namespace)s AND epoch = %(epoch)s RETURNING 1;

-- name: activate
UPDATE postbell_witness.leases SET active_epoch = epoch
WHERE namespace = %(namespace)s AND region = %(region)s AND epoch = %(epoch)s RETURNING 1;

-- name: leave_receipts
INSERT INTO postbell_witness.receipts (namespace, provider, sealed) VALUES (%(namespace)s, %(provider)s, %(sealed)s);

-- name: left_receipts
SELECT id, provider, sealed FROM postbell_witness.receipts WHERE namespace = %(namespace)s ORDER BY id LIMIT %(limit)s;

-- name: drop_receipts
DELETE FROM postbell_witness.receipts
WHERE namespace = %(namespace)s AND id = ANY(ARRAY(SELECT json_array_elements_text(%(ids)s)::bigint));
