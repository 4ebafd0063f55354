# For `promtool test rules`. The gate `busy` is full but healthy, and each of the others has one fault.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'admit_admitted_total{gate="busy"}', values: 0+100x40 }
      - { series: 'admit_refused_total{gate="busy",reason="timed_out"}', values: 0+4x40 }
      - { series: 'admit_waiting{gate="busy"}', values: 50+0x40 }
      - { series: 'admit_closed{gate="busy"}', values: 0+0x40 }
      - { series: 'admit_admitted_total{gate="refusing"}', values: 0+100x40 }
      - { series: 'admit_refused_total{gate="refusing",reason="timed_out"}', values: 0+6x40 }
      - { series: 'admit_admitted_total{gate="stuck"}', values: 9+0x40 }
      - { series: 'admit_waiting{gate="stuck"}', values: 1+0x40 }
      - { series: 'admit_closed{gate="closed"}', values: 1+0x40 }
      - { series: 'admit_failures_total{gate="failing",kind="unavailable"}', values: 0+1x40 }
      - { series: 'admit_fallbacks_total{gate="falling back"}', values: 0+1x40 }
      - { series: 'admit_lost_leases_total{gate="losing"}', values: 0+0x35 1+0x5 }
      - { series: 'admit_readable{gate="busy"}', values: 1+0x40 }
      - { series: 'admit_readable{gate="damaged"}', values: 0+0x40 }
      - { series: 'admit_readable{gate=""}', values: 0+0x40 }
    alert_rule_test:
      - { eval_time: 40m, alertname: GateIsUnreadable, exp_alerts: [exp_labels: { gate: damaged }, exp_labels: {}] }
      - { eval_time: 40m, alertname: GateRefusesWork, exp_alerts: [exp_labels: { gate: refusing }] }
      - { eval_time: 40m, alertname: GateIsStuck, exp_alerts: [exp_labels: { gate: stuck }] }
      - { eval_time: 40m, alertname: GateIsClosed, exp_alerts: [exp_labels: { gate: closed }] }
      - { eval_time: 40m, alertname: GateLostLeases, exp_alerts: [exp_labels: { gate: losing }] }
      - eval_time: 40m
        alertname: GateIsUnavailable
        exp_alerts: [exp_labels: { gate: failing, kind: unavailable }, exp_labels: { gate: falling back }]
