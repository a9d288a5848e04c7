# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a database that stays down
    interval: 1m
    input_series:
      - { series: 'respool_up{instance="a"}', values: 1 0 1 0x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: RespoolDatabaseDown }
      - eval_time: 5m
        alertname: RespoolDatabaseDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a cannot use its database. }

  - name: an exporter that has gone
    interval: 1m
    input_series:
      - { series: respool_up, values: 1x10 stale }
    alert_rule_test:
      - { eval_time: 15m, alertname: RespoolUnwatched }
      - eval_time: 16m
        alertname: RespoolUnwatched
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Nothing serves respool's metrics, so no other alert can fire.

  - name: critical findings fire sooner than warnings, and notices never
    interval: 1m
    input_series:
      - { series: 'respool_findings{kind="unsafe_setting",severity="critical"}', values: 1x20 }
      - series: respool_findings{kind="no_members",severity="warning",stream="s",group="g"}
        values: 1x20
      - series: respool_findings{kind="paused",severity="notice",stream="s",group="g"}
        values: 1x20
      - series: respool_findings{kind="gap",severity="warning",stream="s",group="g"}
        values: 1x20
    alert_rule_test:
      - { eval_time: 1m, alertname: RespoolCriticalFinding }
      - eval_time: 10m
        alertname: RespoolCriticalFinding
        exp_alerts:
          - exp_labels: { severity: critical, kind: unsafe_setting }
            exp_annotations: { summary: "unsafe_setting. Run `respool doctor`." }
      - { eval_time: 9m, alertname: RespoolWarningFinding }
      - eval_time: 10m
        alertname: RespoolWarningFinding
        exp_alerts:
          - exp_labels: { severity: warning, kind: no_members, stream: s, group: g }
            exp_annotations: { summary: "no_members in s, group g. Run `respool doctor`." }

  - name: lag counts unless it is short or the group is paused
    interval: 1m
    input_series:
      - { series: 'respool_group_lag_seconds{stream="s",group="slow"}', values: 1000+60x20 }
      - { series: 'respool_group_paused{stream="s",group="slow"}', values: 0x20 }
      - { series: 'respool_group_lag_seconds{stream="s",group="paused"}', values: 1000+60x20 }
      - { series: 'respool_group_paused{stream="s",group="paused"}', values: 1x20 }
      - { series: 'respool_group_lag_seconds{stream="s",group="quick"}', values: 30x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: RespoolGroupLagging }
      - eval_time: 10m
        alertname: RespoolGroupLagging
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: slow }
            exp_annotations: { summary: Group slow of s is over 15 minutes behind. }

  - name: retries and what waits behind them add up
    interval: 1m
    input_series:
      - { series: 'respool_group_retrying_messages{stream="s",group="g"}', values: 600x30 }
      - { series: 'respool_group_waiting_messages{stream="s",group="g"}', values: 0x4 600x25 }
    alert_rule_test:
      - { eval_time: 19m, alertname: RespoolRetriesPilingUp }
      - eval_time: 20m
        alertname: RespoolRetriesPilingUp
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: g }
            exp_annotations: { summary: Group g of s has 1200 messages set aside. }

  - name: held messages fire one alert, until they are resolved
    interval: 1m
    input_series:
      - { series: 'respool_group_held_messages{stream="s",group="g"}', values: 0x4 3x15 0x5 }
      - series: respool_findings{kind="held_messages",severity="warning",stream="s",group="g"}
        values: _x5 1x15 stale
    alert_rule_test:
      - { eval_time: 14m, alertname: RespoolMessagesHeld }
      - eval_time: 15m
        alertname: RespoolMessagesHeld
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: g }
            exp_annotations: { summary: "Group g of s holds 3 messages. Run `respool effects list`." }
      - { eval_time: 18m, alertname: RespoolWarningFinding }
      - { eval_time: 21m, alertname: RespoolMessagesHeld }

  - name: a new loss fires for an hour, and an old one does not
    interval: 1m
    input_series:
      - { series: 'respool_group_lost_messages_total{stream="s",group="g"}', values: 7x9 12x80 }
    alert_rule_test:
      - { eval_time: 9m, alertname: RespoolMessagesLost }
      - eval_time: 10m
        alertname: RespoolMessagesLost
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g }
            exp_annotations: { summary: Retention has overtaken group g of s. }
      - { eval_time: 75m, alertname: RespoolMessagesLost }

  - name: a silent mirror matters once it lacks messages
    interval: 1m
    input_series:
      - { series: 'respool_mirror_lag_seconds{stream="s",peer="p"}', values: 0+60x20 }
      - { series: 'respool_mirror_lag_messages{stream="s",peer="p"}', values: 0x9 5x10 }
    alert_rule_test:
      - { eval_time: 11m, alertname: RespoolMirrorBehind }
      - eval_time: 12m
        alertname: RespoolMirrorBehind
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, peer: p }
            exp_annotations: { summary: A failover of s would strand messages. }
