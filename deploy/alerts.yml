# Alert rules for Prometheus. Name this file under `rule_files`, and scrape every instance as the job `longtask-proxy`.
# `manual` is the place in this repository that says what to do. The thresholds are a start: fit them to your traffic.
groups:
  - name: longtask-proxy
    rules:
      - alert: LongtaskInstanceDown
        expr: up{job="longtask-proxy"} == 0 or absent(up{job="longtask-proxy"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach {{ or $labels.instance \"any instance\" }}."
          manual: docs/operations.md#an-instance-is-down-or-not-ready

      - alert: LongtaskStoreDown
        expr: longtask_store_up == 0
        # Running turns end after a minute without the store.
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store."
          manual: docs/operations.md#the-store-is-down-or-slow

      - alert: LongtaskStoreSlow
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(longtask_store_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in twenty takes over half a second on {{ $labels.instance }}."
          manual: docs/operations.md#the-store-is-down-or-slow

      - alert: LongtaskTurnsFail
        expr: |
          sum by (route) (increase(longtask_turns_total{outcome="failed"}[30m])) >= 3
          and
          sum by (route) (increase(longtask_turns_total{outcome="failed"}[30m]))
            / sum by (route) (increase(longtask_turns_total{outcome!="refused"}[30m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over a tenth of the turns on {{ $labels.route }} fail."
          manual: docs/operations.md#turns-fail

      - alert: LongtaskTurnsStall
        expr: sum by (route) (longtask_turns_stalled) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Turns on {{ $labels.route }} hear nothing from the agent."
          manual: docs/operations.md#turns-stall

      - alert: LongtaskTurnsWait
        # Every instance counts the whole store.
        expr: max(longtask_turns_waiting) > 50
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} turns wait for an answer, a credential or the agent."
          manual: docs/operations.md#turns-wait

      - alert: LongtaskAgentRefuses
        expr: |
          sum by (route) (increase(longtask_retries_total[10m]))
            + sum by (route) (increase(longtask_turns_total{outcome="refused"}[10m])) >= 10
          and
          (
            sum by (route) (increase(longtask_retries_total[10m]))
              + sum by (route) (increase(longtask_turns_total{outcome="refused"}[10m]))
          ) / sum by (route) (increase(longtask_segments_total[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.route }} refuses over a quarter of its requests."
          manual: docs/operations.md#the-agent-refuses-requests

      - alert: LongtaskInstanceFull
        expr: sum by (instance) (increase(longtask_starts_refused_total{code="too_many_turns"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is at max_turns and refuses new turns."
          manual: docs/operations.md#new-turns-are-refused

      - alert: LongtaskOwnersLimited
        expr: sum by (route) (increase(longtask_starts_refused_total{code="owner_limit_reached"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Somebody keeps running into the limits for one owner on {{ $labels.route }}."
          manual: docs/operations.md#new-turns-are-refused

      - alert: LongtaskTurnsInterrupted
        expr: sum by (route) (increase(longtask_turns_total{code="proxy_interrupted"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A shutdown, a crash or an outage of the store ended turns on {{ $labels.route }}."
          manual: docs/operations.md#deploys-interrupt-turns

      - alert: LongtaskWebhooksFail
        expr: |
          sum by (receiver) (increase(longtask_hooks_failed_total[30m])) > 0
          unless sum by (receiver) (increase(longtask_hooks_sent_total[30m])) > 0
          unless max by (receiver) (longtask_hooks_waiting) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The receiver {{ $labels.receiver }} takes no webhooks."
          manual: docs/operations.md#webhooks-do-not-arrive

      - alert: LongtaskWebhooksDropped
        expr: sum by (receiver) (increase(longtask_hooks_dropped_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Webhooks for {{ $labels.receiver }} were given up."
          manual: docs/operations.md#webhooks-do-not-arrive
