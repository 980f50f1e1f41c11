# docs/monitoring.md says how to load these, and docs/runbooks.md what to do about each alert.
groups:
  # One group, so that each rule sees this minute's results of those above it.
  - name: postbell-counters
    interval: 1m  # it must equal the offsets of the new1m rules
    rules:
      # The targets: the share of a tier that is accepted within `le` seconds, which must be a bucket.
      - record: postbell:slo_target:ratio
        expr: vector(0.999)
        labels: {tier: critical, le: "1.0"}
      - record: postbell:slo_target:ratio
        expr: vector(0.999)
        labels: {tier: transactional, le: "2.0"}

      - record: postbell:slo_budget:ratio
        expr: 1 - max by (tier) (postbell:slo_target:ratio)
      - record: postbell:restarted:1m
        expr: |
          process_start_time_seconds != last_over_time(process_start_time_seconds[1h] offset 1m)
          and on (job, instance) postbell_config_stale

      # What each counter gained in the last minute. increase() misses the value with which a series first
      # appears, and that is the first dead letter of every process. Here a series that is new, or whose
      # process has restarted, counts in full, and one that only missed some scrapes does not.
      - record: postbell:notifications:new1m
        expr: |
          sum by (tier, channel, state, reason) (
            postbell_notifications_total - (
              postbell_notifications_total offset 1m
              or last_over_time(postbell_notifications_total[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_notifications_total
          )
      - record: postbell:accepted:new1m
        expr: |
          sum by (tier, channel, le) (
            postbell_delivery_seconds_bucket - (
              postbell_delivery_seconds_bucket offset 1m
              or last_over_time(postbell_delivery_seconds_bucket[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_delivery_seconds_bucket
          )
      - record: postbell:provider_calls:new1m
        expr: |
          sum by (provider, outcome) (
            postbell_provider_calls_total - (
              postbell_provider_calls_total offset 1m
              or last_over_time(postbell_provider_calls_total[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_provider_calls_total
          )
      - record: postbell:events:new1m
        expr: |
          sum by (outcome) (
            postbell_events_total - (
              postbell_events_total offset 1m
              or last_over_time(postbell_events_total[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_events_total
          )
      - record: postbell:ceiling_holds:new1m
        expr: |
          sum by (rule) (
            postbell_ceiling_holds_total - (
              postbell_ceiling_holds_total offset 1m
              or last_over_time(postbell_ceiling_holds_total[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_ceiling_holds_total
          )
      - record: postbell:dedup_hits:new1m
        expr: |
          sum by (stage) (
            postbell_dedup_hits_total - (
              postbell_dedup_hits_total offset 1m
              or last_over_time(postbell_dedup_hits_total[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_dedup_hits_total
          )
      - record: postbell:tokens_ended:new1m
        expr: |
          sum by (provider, state) (
            postbell_tokens_ended_total - (
              postbell_tokens_ended_total offset 1m
              or last_over_time(postbell_tokens_ended_total[1h] offset 1m)
              unless on (job, instance) process_start_time_seconds offset 1m
            ) >= 0 unless on (job, instance) postbell:restarted:1m
            or postbell_tokens_ended_total
          )

      # The histogram has only what was accepted, so what ended without that is added as a miss.
      - record: postbell:slo_outcomes:new1m
        expr: |
          sum by (tier) (
            postbell:accepted:new1m{le="+Inf"} or postbell:notifications:new1m{state=~"dead|expired|unknown"}
          ) and on (tier) postbell:slo_target:ratio
      - record: postbell:slo_misses:new1m
        expr: |
          postbell:slo_outcomes:new1m
          - sum by (tier) (postbell:accepted:new1m and on (tier, le) postbell:slo_target:ratio)
          or postbell:slo_outcomes:new1m
      - record: postbell:slo_burn:5m
        expr: |
          sum_over_time(postbell:slo_misses:new1m[5m])
          / (sum_over_time(postbell:slo_outcomes:new1m[5m]) > 0) / postbell:slo_budget:ratio
      - record: postbell:slo_burn:30m
        expr: |
          sum_over_time(postbell:slo_misses:new1m[30m])
          / (sum_over_time(postbell:slo_outcomes:new1m[30m]) > 0) / postbell:slo_budget:ratio
      - record: postbell:slo_burn:1h
        expr: |
          sum_over_time(postbell:slo_misses:new1m[1h])
          / (sum_over_time(postbell:slo_outcomes:new1m[1h]) > 0) / postbell:slo_budget:ratio
      - record: postbell:slo_burn:6h
        expr: |
          sum_over_time(postbell:slo_misses:new1m[6h])
          / (sum_over_time(postbell:slo_outcomes:new1m[6h]) > 0) / postbell:slo_budget:ratio
      - record: postbell:slo_burn:3d
        expr: |
          sum_over_time(postbell:slo_misses:new1m[3d])
          / (sum_over_time(postbell:slo_outcomes:new1m[3d]) > 0) / postbell:slo_budget:ratio

      # These are 2% of 30 days' budget in an hour, and 5% in six. The floor of three misses keeps one slow
      # message on a quiet night from paging.
      - alert: PostbellSloFastBurn
        expr: |
          postbell:slo_burn:1h > 14.4 and postbell:slo_burn:5m > 14.4
            and sum_over_time(postbell:slo_misses:new1m[1h]) >= 3
          or postbell:slo_burn:6h > 6 and postbell:slo_burn:30m > 6
            and sum_over_time(postbell:slo_misses:new1m[6h]) >= 3
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The tier {{ $labels.tier }} is using up its error budget fast."
          runbook: docs/runbooks.md#postbellslofastburn

      - alert: PostbellSloSlowBurn
        expr: |
          postbell:slo_burn:3d > 1 and postbell:slo_burn:6h > 1
          and sum_over_time(postbell:slo_misses:new1m[3d]) >= 3
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "The tier {{ $labels.tier }} is steadily missing its target."
          runbook: docs/runbooks.md#postbellsloslowburn

      # A message that waits burns no budget until it is accepted or expires, which can take a day.
      - alert: PostbellNothingAccepted
        expr: |
          sum by (tier, channel) (
            sum_over_time(postbell:notifications:new1m{state="retrying"}[5m])
            or sum_over_time(postbell:notifications:new1m{reason=~"breaker_open|provider_busy"}[5m])
          ) > 0
          and on (tier) postbell:slo_target:ratio
          unless on (tier, channel) sum_over_time(postbell:accepted:new1m{le="+Inf"}[5m]) > 0
          unless on (tier, channel) sum_over_time(postbell:notifications:new1m{state="sent"}[5m]) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No {{ $labels.tier }} message on {{ $labels.channel }} is being accepted."
          runbook: docs/runbooks.md#postbellnothingaccepted

      # The same for a part of the traffic, such as one country. It waits for longer than its window, so that
      # one burst does not page.
      - alert: PostbellMessagesHeld
        expr: |
          sum by (tier) (sum_over_time(postbell:notifications:new1m{reason=~"breaker_open|provider_busy"}[5m]))
          / (sum_over_time(postbell:slo_outcomes:new1m[5m]) or 0 * postbell:slo_budget:ratio)
          > 14.4 * postbell:slo_budget:ratio
        for: 6m
        labels: {severity: page}
        annotations:
          summary: "Breakers or quotas keep holding {{ $labels.tier }} messages."
          runbook: docs/runbooks.md#postbellmessagesheld

      - alert: PostbellBadCredentials
        expr: sum by (provider) (sum_over_time(postbell:provider_calls:new1m{outcome="misconfigured"}[15m])) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.provider }} refuses its credentials or settings."
          runbook: docs/runbooks.md#postbellbadcredentials

      - alert: PostbellDeadLetters
        expr: sum by (tier, channel, reason) (sum_over_time(postbell:notifications:new1m{state="dead"}[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Messages of {{ $labels.tier }} on {{ $labels.channel }} died of {{ $labels.reason }}."
          runbook: docs/runbooks.md#postbelldeadletters

      - alert: PostbellEventsRejected
        expr: sum(sum_over_time(postbell:events:new1m{outcome="rejected"}[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Events were rejected."
          runbook: docs/runbooks.md#postbelleventsrejected

      # Holds begin below 1: a part is reserved for urgent tiers, and a text must fit whole.
      - alert: PostbellBudgetSpent
        expr: |
          sum by (channel) (sum_over_time(postbell:notifications:new1m{reason="over_budget"}[15m])) > 0
          or max by (channel) (postbell_budget_used_ratio unless on (job, instance) postbell_region_active == 0) >= 1
        labels: {severity: page}
        annotations:
          summary: "The budget of {{ $labels.channel }} is spent, and texts are held."
          runbook: docs/runbooks.md#postbellbudgetspent

      - alert: PostbellAdjacentNumbers
        expr: sum by (channel) (sum_over_time(postbell:notifications:new1m{reason="adjacent_numbers"}[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A burst to one block of numbers was stopped on {{ $labels.channel }}."
          runbook: docs/runbooks.md#postbelladjacentnumbers

      - alert: PostbellRuleCeiling
        expr: sum_over_time(postbell:ceiling_holds:new1m[15m]) > 0
        labels: {severity: page}
        annotations:
          summary: "The rule {{ $labels.rule }} is over its ceiling."
          runbook: docs/runbooks.md#postbellruleceiling

      - alert: PostbellDedupJump
        expr: |
          sum_over_time(postbell:dedup_hits:new1m[15m]) > 100
          unless avg_over_time(postbell:dedup_hits:new1m[15m])
            <= 5 * avg_over_time(postbell:dedup_hits:new1m[1d] offset 15m)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Far more repeats than usual are dropped at the stage {{ $labels.stage }}."
          runbook: docs/runbooks.md#postbelldedupjump

      - alert: PostbellTokensEndedJump
        expr: |
          sum_over_time(postbell:tokens_ended:new1m[15m]) > 100
          unless avg_over_time(postbell:tokens_ended:new1m[15m])
            <= 5 * avg_over_time(postbell:tokens_ended:new1m[1d] offset 15m)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Far more tokens of {{ $labels.provider }} than usual are {{ $labels.state }}."
          runbook: docs/runbooks.md#postbelltokensendedjump

  # A process that has lost its region's lease keeps its last gauges, so those are left out.
  - name: postbell-gauges
    interval: 30s
    rules:
      - alert: PostbellPriorityLaneStuck
        expr: |
          max by (channel, lane) (
            postbell_lane_oldest_seconds{lane="priority"} unless on (job, instance) postbell_region_active == 0
          ) > 30
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The priority lane of {{ $labels.channel }} is not draining."
          runbook: docs/runbooks.md#postbellprioritylanestuck

      - alert: PostbellBulkLaneStuck
        expr: |
          max by (channel, lane) (
            postbell_lane_oldest_seconds{lane!="priority"} unless on (job, instance) postbell_region_active == 0
          ) > 3600
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The lane {{ $labels.lane }} of {{ $labels.channel }} is over an hour behind."
          runbook: docs/runbooks.md#postbellbulklanestuck

      - alert: PostbellBreakerOpen
        expr: |
          max by (provider) (
            postbell_breaker_open unless on (job, instance) postbell_region_active == 0
          ) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A breaker of {{ $labels.provider }} stays open."
          runbook: docs/runbooks.md#postbellbreakeropen

      - alert: PostbellBudgetNearlyUsed
        expr: |
          max by (channel, budget) (
            postbell_budget_used_ratio unless on (job, instance) postbell_region_active == 0
          ) >= 0.8
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "The budget {{ $labels.budget }} of {{ $labels.channel }} is nearly used."
          runbook: docs/runbooks.md#postbellbudgetnearlyused

      - alert: PostbellTimersLate
        expr: max(postbell_timers_late_seconds unless on (job, instance) postbell_region_active == 0) > 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Retries, holds and digests are running late."
          runbook: docs/runbooks.md#postbelltimerslate

      - alert: PostbellRetentionOverdue
        expr: max(postbell_retention_overdue_seconds unless on (job, instance) postbell_region_active == 0) > 2 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The trail is not being archived."
          runbook: docs/runbooks.md#postbellretentionoverdue

      # The second half is a lag that never falls: a few stuck login codes never reach the first.
      - alert: PostbellKafkaLag
        expr: |
          sum by (topic) (
            postbell_kafka_lag unless on (job, instance) postbell_region_active == 0
          ) > 10000
          or sum by (topic) (
            min_over_time(postbell_kafka_lag[5m]) > 0 and resets(postbell_kafka_lag[5m]) == 0
            unless on (job, instance) postbell_region_active == 0
          )
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The routers are behind on {{ $labels.topic }}."
          runbook: docs/runbooks.md#postbellkafkalag

      - alert: PostbellServerDown
        expr: min by (server) (postbell_server_up) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.server }} cannot be reached."
          runbook: docs/runbooks.md#postbellserverdown

      # Every role exports config_stale, which finds Postbell's targets under any job name.
      - alert: PostbellProcessDown
        expr: up == 0 and on (job, instance) last_over_time(postbell_config_stale[1d])
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook: docs/runbooks.md#postbellprocessdown

      - alert: PostbellConfigStale
        expr: max(postbell_config_stale) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The configuration on disk is not the one that is running."
          runbook: docs/runbooks.md#postbellconfigstale

      # Not by timers_late_seconds: a gauge without labels is exported by every role.
      - alert: PostbellNoScheduler
        expr: |
          absent(postbell_lane_oldest_seconds unless on (job, instance) postbell_region_active == 0)
          unless max(postbell_region_active) == 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "No scheduler is reporting."
          runbook: docs/runbooks.md#postbellnoscheduler

      - alert: PostbellNoRouter
        expr: |
          absent(postbell_kafka_lag unless on (job, instance) postbell_region_active == 0)
          unless max(postbell_region_active) == 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "No router is reporting."
          runbook: docs/runbooks.md#postbellnorouter

      - alert: PostbellNoActiveRegion
        expr: max(postbell_region_active) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No region holds the lease, so nothing is sent."
          runbook: docs/runbooks.md#postbellnoactiveregion
