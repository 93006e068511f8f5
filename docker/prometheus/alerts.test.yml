# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: a starved trainer alerts once for all replicas, and a fed or departed one does not
    interval: 15s
    input_series:
      - {series: 'augfeed_trainer_wait_seconds_total{instance="a",feed="voc",trainer="hungry",rank="0"}', values: 0+4.5x60}
      - {series: 'augfeed_queue_capacity_batches{instance="a",feed="voc",trainer="hungry",rank="0"}', values: 6x60}
      - {series: 'augfeed_trainer_wait_seconds_total{instance="b",feed="voc",trainer="hungry",rank="0"}', values: 0+4.5x60}
      - {series: 'augfeed_queue_capacity_batches{instance="b",feed="voc",trainer="hungry",rank="0"}', values: 6x60}
      - {series: 'augfeed_trainer_wait_seconds_total{instance="a",feed="voc",trainer="fed",rank="0"}', values: 0+0.3x60}
      - {series: 'augfeed_queue_capacity_batches{instance="a",feed="voc",trainer="fed",rank="0"}', values: 6x60}
      - {series: 'augfeed_trainer_wait_seconds_total{instance="a",feed="voc",trainer="left",rank="0"}', values: 0+9x38 342x4}
      - {series: 'augfeed_queue_capacity_batches{instance="a",feed="voc",trainer="left",rank="0"}', values: 6x38 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: AugfeedTrainerStarved, exp_alerts: []}
      - eval_time: 10m
        alertname: AugfeedTrainerStarved
        exp_alerts:
          - exp_labels: {severity: warning, feed: voc, trainer: hungry, rank: "0"}
            exp_annotations:
              summary: hungry waits 30% of the time for voc
              description: Run `augfeed top` on the feeder to see which stage is the limit.

  - name: a feed is stuck only if a queue is empty and nothing is rendered
    interval: 15s
    input_series:
      - {series: 'augfeed_samples_rendered_total{instance="a",feed="stuck"}', values: 0+800x8 6400x40}
      - {series: 'augfeed_queue_depth_batches{instance="a",feed="stuck",trainer="t",rank="0"}', values: 6x8 0x40}
      - {series: 'augfeed_samples_rendered_total{instance="a",feed="paused"}', values: 6400x48}
      - {series: 'augfeed_queue_depth_batches{instance="a",feed="paused",trainer="t",rank="0"}', values: 6x48}
      - {series: 'augfeed_samples_rendered_total{instance="a",feed="slow"}', values: 0+8x48}
      - {series: 'augfeed_queue_depth_batches{instance="a",feed="slow",trainer="t",rank="0"}', values: 0x48}
      - {series: 'augfeed_samples_rendered_total{instance="a",feed="unused"}', values: 0x48}
    alert_rule_test:
      - {eval_time: 4m, alertname: AugfeedFeedStuck, exp_alerts: []}
      - eval_time: 6m
        alertname: AugfeedFeedStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, feed: stuck}
            exp_annotations:
              summary: stuck on a renders nothing while a trainer waits
              description: Check the dataset's storage and the feeder's log.

  - name: sample errors alert for a quarter of an hour, also those from before the first scrape
    interval: 1m
    input_series:
      - {series: 'augfeed_sample_errors_total{instance="a",feed="voc",reason="decode"}', values: 1x60}
      - {series: 'augfeed_sample_errors_total{instance="a",feed="voc",reason="io"}', values: 0x20 3x40}
    alert_rule_test:
      - eval_time: 2m
        alertname: AugfeedSampleErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, feed: voc, reason: decode}
            exp_annotations:
              summary: voc on a has decode errors
              description: The feeder's log names the samples. Run `augfeed check` on the dataset.
      - eval_time: 25m
        alertname: AugfeedSampleErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, feed: voc, reason: io}
            exp_annotations:
              summary: voc on a has io errors
              description: The feeder's log names the samples. Run `augfeed check` on the dataset.
      - {eval_time: 45m, alertname: AugfeedSampleErrors, exp_alerts: []}

  - name: a restart is no outage
    interval: 1m
    input_series:
      - {series: 'up{job="augfeed",instance="a"}', values: 1 0 1 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 90s, alertname: AugfeedDown, exp_alerts: []}
      - eval_time: 7m
        alertname: AugfeedDown
        exp_alerts:
          - exp_labels: {severity: critical, job: augfeed, instance: a}
            exp_annotations:
              summary: The feeder at a does not answer
              description: Trainers keep trying for their timeout, 300 s by default, and then fail.

  - name: a feeder is missed under any scrape job, and no other target is
    interval: 1m
    input_series:
      - {series: 'up{job="pods",instance="feeder"}', values: 1 1 0x20}
      - {series: 'augfeed_build_info{job="pods",instance="feeder"}', values: 1 1 stale}
      - {series: 'up{job="pods",instance="other"}', values: 1 1 0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: AugfeedDown
        exp_alerts:
          - exp_labels: {severity: critical, job: pods, instance: feeder}
            exp_annotations:
              summary: The feeder at feeder does not answer
              description: Trainers keep trying for their timeout, 300 s by default, and then fail.
