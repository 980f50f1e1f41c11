"""Prometheus metrics. Labels come from the configuration or a closed list, never from events."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 1800, 7200)

EVENTS = Counter("postbell_events", "Events entered in the trail.", ["outcome"])
REPEATS = Counter("postbell_dedup_hits", "Repeats dropped, by the stage that knew them.", ["stage"])
NOTIFICATIONS = Counter(
    "postbell_notifications", "Notifications entering a state.", ["tier", "channel", "state", "reason"]
)
CALLS = Counter("postbell_provider_calls", "Provider calls.", ["tier", "channel", "provider", "outcome"])
ROUTING_SECONDS = Histogram(
    "postbell_routing_seconds", "From an event's creation until it is routed.", ["topic"], buckets=_SECONDS
)
DELIVERY_SECONDS = Histogram(
    "postbell_delivery_seconds",
    "From an event's creation, or the end of its planned wait, until a provider accepts the message.",
    ["tier", "channel", "provider"],
    buckets=_SECONDS,
)
CEILING_HOLDS = Counter("postbell_ceiling_holds", "Notifications held by a rule's ceiling.", ["rule"])
KAFKA_LAG = Gauge("postbell_kafka_lag", "Records not yet routed, in this router's partitions.", ["topic"])
LANE_AGE = Gauge(
    "postbell_lane_oldest_seconds", "How long the oldest message has been queued.", ["channel", "lane"]
)
TIMER_DELAY = Gauge("postbell_timers_late_seconds", "How far the most overdue timer is behind.")
RETENTION_OVERDUE = Gauge(
    "postbell_retention_overdue_seconds",
    "How far the oldest part of the trail that is neither pending nor held is past its retention.",
)
BREAKER_OPEN = Gauge("postbell_breaker_open", "1 while any of a provider's breakers is open.", ["provider"])
SERVER_UP = Gauge("postbell_server_up", "1 while this process can reach a server.", ["server"])
REGION_ACTIVE = Gauge("postbell_region_active", "1 while this process holds its region's lease.", ["region"])
CONFIG_STALE = Gauge("postbell_config_stale", "1 while the files on disk could not be loaded.")
REQUESTS = Counter("postbell_api_requests", "HTTP requests.", ["operation", "status"])
RECEIPTS = Counter("postbell_receipts", "Reports from providers.", ["provider", "status"])
TOKENS_ENDED = Counter("postbell_tokens_ended", "Push tokens retired or disabled.", ["provider", "state"])
SPEND = Counter("postbell_spend", "What text messages have cost.", ["channel", "country"])
BUDGET_USED = Gauge(
    "postbell_budget_used_ratio", "The share of a budget that is spent.", ["channel", "budget"]
)
SHARE = Gauge("postbell_provider_share_ratio", "A provider's share of a channel.", ["channel", "provider"])
LIVE_CLIENTS = Gauge("postbell_inbox_clients", "Open sockets and event streams of the in-app inbox.")
