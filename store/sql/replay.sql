-- name: missed
-- A page of the notifications that a replay selects, and whether any call for each may have gone through.
SELECT n.id::text, EXISTS (SELECT FROM audit.attempts WHERE notification_id = n.id AND outcome = 'unknown')
FROM postbell.notifications n
WHERE n.id > %(after)s::uuid AND n.id >= postbell.first_id_at(coalesce(%(since)s::timestamptz, 'epoch'))
  AND n.parent_id IS NULL AND NOT n.is_erased
  AND (n.state IN ('dead', 'expired') OR n.state = 'suppressed' AND n.reason = %(suppressed_for)s)
  AND (%(rule)s::text IS NULL OR n.rule = %(rule)s)
  AND (%(channel)s::text IS NULL OR n.channel = %(channel)s)
  AND (%(reason)s::text IS NULL OR n.reason = %(reason)s)
  AND (%(provider)s::text IS NULL OR n.provider = %(provider)s)
  AND (%(template_version)s::text IS NULL OR n.template_version = %(template_version)s)
  AND (%(source)s::text IS NULL OR %(source)s IN (n.source, (SELECT topic FROM postbell.events WHERE id = n.event_id)))
  AND (%(event_type)s::text IS NULL OR n.event_type = %(event_type)s)
  AND n.occurred_at BETWEEN coalesce(%(since)s::timestamptz, '-infinity') AND coalesce(%(until)s::timestamptz, 'infinity')
ORDER BY n.id LIMIT %(limit)s;

-- name: unrouted
-- A page of the rejected and unmatched events whose records are still kept.
SELECT s.event_id::text, s.content, e.reason
FROM postbell.sealed s,
     LATERAL (SELECT * FROM postbell.events WHERE id = s.event_id LIMIT 1) e
WHERE s.event_id > %(after)s::uuid AND s.keep_until > now() AND e.reason <> 'id_conflict'
  AND (%(reason)s::text IS NULL OR e.reason = %(reason)s)
  AND (%(source)s::text IS NULL OR %(source)s IN (e.source, e.topic))
  AND (%(event_type)s::text IS NULL OR e.type IS NULL OR e.type = %(event_type)s)
  AND e.occurred_at BETWEEN coalesce(%(since)s::timestamptz, '-infinity') AND coalesce(%(until)s::timestamptz, 'infinity')
ORDER BY s.event_id LIMIT %(limit)s;

-- name: mark_replayed
-- A rejected event's row stays as it is, beside the row of the event that it has now been read as.
WITH dropped AS (
    DELETE FROM postbell.sealed WHERE event_id = ANY(%(ids)s::uuid[]) AND keep_until IS NOT NULL RETURNING event_id
)
UPDATE postbell.events SET replayed_at = now()
WHERE id = ANY(%(ids)s::uuid[]) AND id IN (SELECT event_id FROM dropped);
