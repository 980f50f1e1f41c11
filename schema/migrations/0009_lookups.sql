-- Lookups that no id narrows to a day. Planning one over a year's partitions takes five times as long as
-- running it, so each is a function, whose plan a connection keeps. The plan may not rely on a day being small.

CREATE FUNCTION postbell.find_events(wanted text, recipient text, most integer) RETURNS SETOF uuid
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT id FROM postbell.events
    WHERE source_id = wanted OR correlation_id = wanted OR recipient_id = recipient AND outcome <> 'routed'
    ORDER BY received_at DESC LIMIT most;
END $$;

CREATE FUNCTION postbell.find_addressed(recipient text, lower_address text, most integer)
RETURNS TABLE (id uuid, event_id uuid)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT n.id, n.event_id FROM postbell.notifications n
    WHERE recipient_id = recipient OR lower(address) COLLATE "C" = lower_address AND parent_id IS NULL
    ORDER BY created_at DESC LIMIT most;
END $$;

CREATE FUNCTION postbell.find_members(digest uuid, most integer) RETURNS TABLE (id uuid, event_id uuid)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT n.id, n.event_id FROM postbell.notifications n WHERE digest_id = digest LIMIT most;
END $$;
