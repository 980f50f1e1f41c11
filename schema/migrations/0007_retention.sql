-- Archives, legal holds, erasures, the log of operators' actions, and what keeps history from being changed.

CREATE TABLE postbell.archive_parts (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind        text NOT NULL,  -- notifications or events
    day         date NOT NULL,
    first_id    uuid NOT NULL,
    rows        integer NOT NULL,
    earliest    timestamptz NOT NULL,  -- these two span every time by which its rows are exported
    latest      timestamptz NOT NULL,
    sha256      text NOT NULL,
    subjects    integer[] NOT NULL,  -- short keyed hashes of the recipient ids and addresses in it
    file        text,  -- within retention.archive
    content     bytea,  -- if it has no file
    archived_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE postbell.archive_parts ALTER content SET STORAGE EXTERNAL;  -- it is compressed already
CREATE INDEX ON postbell.archive_parts USING gin (subjects);
CREATE INDEX ON postbell.archive_parts (archived_at);

CREATE VIEW audit.archives AS
SELECT id AS part_id, kind, day, rows, earliest, latest, sha256, file, archived_at FROM postbell.archive_parts;

CREATE TABLE postbell.holds (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    recipient_id text COLLATE "C",  -- null: everyone
    since        timestamptz,
    until        timestamptz,
    note         text NOT NULL,
    actor        text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    released_at  timestamptz,
    released_by  text
);

CREATE VIEW audit.holds AS
SELECT id AS hold_id, recipient_id, since, until, note, actor, created_at, released_at, released_by FROM postbell.holds;

CREATE TABLE postbell.actions (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at     timestamptz NOT NULL DEFAULT now(),
    actor  text NOT NULL,
    action text NOT NULL,
    detail jsonb NOT NULL  -- ids and filters, never an address or a payload
);

CREATE VIEW audit.actions AS SELECT id AS action_id, at AS acted_at, actor, action, detail FROM postbell.actions;

-- A day's rows may be deleted only by the transaction that has just archived them.
CREATE FUNCTION postbell.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND TG_NARGS > 0 AND EXISTS (SELECT FROM postbell.archive_parts WHERE archived_at = now()) THEN
        RETURN OLD;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = format('%s is append-only', TG_TABLE_NAME);
END $$;

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['history', 'receipts', 'consent', 'suppressions', 'actions'] LOOP
        EXECUTE format(
            'CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON postbell.%I FOR EACH ROW'
            ' EXECUTE FUNCTION postbell.refuse_change(%s)',
            name, CASE WHEN name IN ('history', 'receipts') THEN 'archived' END);
        EXECUTE format(
            'CREATE TRIGGER no_truncate BEFORE TRUNCATE ON postbell.%I EXECUTE FUNCTION postbell.refuse_change()', name);
    END LOOP;
END $$;

-- The days before this one have been archived, as far as they could be.
CREATE TABLE postbell.retention_passes (name text PRIMARY KEY, covered_until date NOT NULL);

-- Dropping stalls the whole trail while it waits for its lock, so it soon gives up until the next pass.
CREATE FUNCTION postbell.drop_day_if_empty(day date) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    children text[] := ARRAY(
        SELECT format('postbell.%I', parent || to_char(day, '_YYYYMMDD'))
        FROM unnest(ARRAY['events', 'notifications', 'history', 'receipts']) parent);
    child text;
    has_rows boolean;
BEGIN
    EXECUTE 'LOCK ' || array_to_string(children, ', ') || ' IN SHARE MODE';
    FOREACH child IN ARRAY children LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s)', child) INTO has_rows;
        IF has_rows THEN
            RETURN false;
        END IF;
    END LOOP;
    EXECUTE 'DROP TABLE ' || array_to_string(children, ', ');
    RETURN true;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
    RETURN false;
END $$;
