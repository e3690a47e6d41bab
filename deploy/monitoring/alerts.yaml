# Prometheus alerting rules. docs/operations.md says what to do about each.
groups:
  - name: moorage
    rules:
      - alert: MoorageNoReadyCore
        # A standby's core is never ready, so this asks for one among all replicas.
        expr: absent(moorage_ready == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No core is scheduling.
          description: No core that Prometheus can reach has nodes and a leading shim with a whole snapshot.
      - alert: MoorageInvariantsBroken
        expr: moorage_healthy == 0
        labels:
          severity: critical
        annotations:
          summary: The core's totals disagree with its bindings.
          description: The last check of the invariants on {{ $labels.instance }} failed.
      - alert: MoorageStreamLagging
        expr: >-
          histogram_quantile(0.99,
          sum by (instance, le) (rate(moorage_stream_lag_seconds_bucket[5m]))) > 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The core is behind the cluster.
          description: Changes wait {{ $value | humanizeDuration }} before the core applies them.
      - alert: MoorageBindsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(moorage_bind_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The API server is slow to accept binds.
          description: The slowest binds take {{ $value | humanizeDuration }}.
      - alert: MoorageBindsFailing
        expr: sum(rate(moorage_bind_failures_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Binds keep failing.
          description: '{{ $value | humanize }} binds fail each second.'
      - alert: MoorageBacklogStalled
        expr: >-
          sum(moorage_pending_pods and on (instance) moorage_ready == 1) > 0
          and sum(rate(moorage_allocations_total[15m])) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Pods wait and none is being placed.
          description: '{{ $value }} pods wait, and none was placed for 45 minutes.'
      - alert: MoorageQueueAtMaximum
        expr: >-
          moorage_queue_used{queue!="root"} >= 0.95 * moorage_queue_max
          and moorage_queue_pending > 0 and on (instance) moorage_ready == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A queue's maximum holds its jobs back.
          description: '{{ $labels.queue }} has been at its limit of {{ $labels.resource }} for an hour.'
      - alert: MoorageFlavorAtMaximum
        expr: >-
          moorage_queue_flavor_used >= 0.95 * (moorage_queue_flavor_max > 0)
          and ignoring (flavor) moorage_queue_pending > 0 and on (instance) moorage_ready == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A ClusterQueue has used up one flavor, and its jobs wait.
          description: '{{ $labels.queue }} has been at its limit of {{ $labels.resource }} in {{ $labels.flavor }} for an hour.'
      - alert: MoorageUsageNotRecorded
        expr: increase(moorage_usage_record_failures_total[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The record of usage cannot be read or written.
          description: 'The log of {{ $labels.instance }} has the cause.'
      - alert: MooragePreemptionStorm
        expr: sum(rate(moorage_preemptions_total[5m])) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Evictions do not settle.
          description: '{{ $value | humanize }} pods are preempted each second.'
