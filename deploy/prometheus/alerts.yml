# Alerts on the metrics of cairn serve. Set the limits to what your steps and saves need.
groups:
  - name: cairn
    rules:
      - alert: CairnJobStalled
        expr: cairn_stalled_seconds > 600
        annotations:
          summary: "{{ $labels.run }} has had no heartbeat for {{ $value | humanizeDuration }}"
      - alert: CairnWorkAtRisk
        expr: cairn_at_risk_seconds > 3600 and ignoring (state) cairn_state{state="alive"} == 1
        for: 5m
        annotations:
          summary: "A crash of {{ $labels.run }} would lose {{ $value | humanizeDuration }} of work"
      # Only a job that has died lately, so that the old runs in a folder stay quiet.
      - alert: CairnJobDead
        expr: cairn_state{state="dead"} == 1 and ignoring (state) max_over_time(cairn_state{state="alive"}[1d]) == 1
        for: 15m
        annotations:
          summary: "{{ $labels.run }} has died and was not restarted"
      - alert: CairnRunUnreadable
        expr: cairn_readable == 0
        for: 15m
        annotations:
          summary: "{{ $labels.run }} cannot be read, so no other alert covers it"
