# For promtool test rules.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cairn_stalled_seconds{run="hung"}', values: 0+60x30}
      - {series: 'cairn_stalled_seconds{run="well"}', values: 0x30}
      - {series: 'cairn_at_risk_seconds{run="unsaved"}', values: 3000+60x30}
      - {series: 'cairn_state{run="unsaved",state="alive"}', values: 1x30}
      - {series: 'cairn_at_risk_seconds{run="old"}', values: 9000x30}
      - {series: 'cairn_state{run="old",state="alive"}', values: 0x30}
      - {series: 'cairn_state{run="old",state="dead"}', values: 1x30}
      - {series: 'cairn_state{run="killed",state="alive"}', values: 1 0x29}
      - {series: 'cairn_state{run="killed",state="dead"}', values: 0 1x29}
      - {series: 'cairn_readable{run="gone"}', values: 0x30}
      - {series: 'cairn_readable{run="well"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CairnJobStalled}
      - {eval_time: 10m, alertname: CairnWorkAtRisk}
      - {eval_time: 10m, alertname: CairnJobDead}
      - eval_time: 20m
        alertname: CairnJobStalled
        exp_alerts:
          - exp_labels: {run: hung}
            exp_annotations: {summary: hung has had no heartbeat for 20m 0s}
      - eval_time: 20m
        alertname: CairnWorkAtRisk
        exp_alerts:
          - exp_labels: {run: unsaved}
            exp_annotations: {summary: A crash of unsaved would lose 1h 10m 0s of work}
      - eval_time: 20m
        alertname: CairnJobDead
        exp_alerts:
          - exp_labels: {run: killed, state: dead}
            exp_annotations: {summary: killed has died and was not restarted}
      - eval_time: 20m
        alertname: CairnRunUnreadable
        exp_alerts:
          - exp_labels: {run: gone}
            exp_annotations: {summary: "gone cannot be read, so no other alert covers it"}
