# Alerts on what `respool upkeep --listen` serves. docs/monitoring.md explains each metric.
groups:
  - name: respool
    rules:
      - alert: RespoolDatabaseDown
        expr: respool_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use its database."

      - alert: RespoolUnwatched
        expr: absent(respool_up)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Nothing serves respool's metrics, so no other alert can fire.

      - alert: RespoolCriticalFinding
        expr: respool_findings{severity="critical"} > 0
        for: 2m
        labels:
          severity: critical
        annotations: &finding
          summary: "{{ $labels.kind }} {{- with $labels.stream }} in {{ . }}{{ end }} {{- with $labels.group }}, group {{ . }}{{ end }}. Run `respool doctor`."

      # Long enough for a deploy, during which a group has no member. Gaps and held messages have
      # their own alerts.
      - alert: RespoolWarningFinding
        expr: respool_findings{severity="warning", kind!~"gap|held_messages"} > 0
        for: 10m
        labels:
          severity: warning
        annotations: *finding

      - alert: RespoolGroupLagging
        expr: respool_group_lag_seconds > 900 unless respool_group_paused == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} is over 15 minutes behind."

      - alert: RespoolRetriesPilingUp
        expr: respool_group_retrying_messages + respool_group_waiting_messages > 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has {{ $value }} messages set aside."

      # Nothing resolves them by itself, and somebody may be waiting for their effects.
      - alert: RespoolMessagesHeld
        expr: respool_group_held_messages > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} holds {{ $value }} messages. Run `respool effects list`."

      - alert: RespoolMessagesLost
        expr: increase(respool_group_lost_messages_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Retention has overtaken group {{ $labels.group }} of {{ $labels.stream }}."

      - alert: RespoolMirrorBehind
        expr: respool_mirror_lag_seconds > 60 and respool_mirror_lag_messages > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A failover of {{ $labels.stream }} would strand messages."
