groups:
  - name: augfeed
    rules:
      - alert: AugfeedTrainerStarved
        # Every replica hears of the same wait, so take one's figure and not their sum.
        expr: |
          max by (feed, trainer, rank) (
            rate(augfeed_trainer_wait_seconds_total[2m]) and augfeed_queue_capacity_batches
          ) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.trainer }} waits {{ $value | humanizePercentage }} of the time for {{ $labels.feed }}"
          description: Run `augfeed top` on the feeder to see which stage is the limit.

      - alert: AugfeedFeedStuck
        # An empty queue that nothing is rendered for. A paused trainer's queue is full.
        expr: |
          min by (instance, feed) (max_over_time(augfeed_queue_depth_batches[1m])) == 0
          and on (instance, feed) rate(augfeed_samples_rendered_total[1m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.feed }} on {{ $labels.instance }} renders nothing while a trainer waits"
          description: Check the dataset's storage and the feeder's log.

      - alert: AugfeedSampleErrors
        # The second half catches errors from before the first scrape, which are no increase.
        expr: |
          increase(augfeed_sample_errors_total[15m]) > 0
          or (augfeed_sample_errors_total > 0 unless augfeed_sample_errors_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feed }} on {{ $labels.instance }} has {{ $labels.reason }} errors"
          description: The feeder's log names the samples. Run `augfeed check` on the dataset.

      - alert: AugfeedDown
        # Under Kubernetes the scrape job has any name, so a target also counts if it has been a feeder.
        expr: up == 0 and on (job, instance) (up{job="augfeed"} or last_over_time(augfeed_build_info[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The feeder at {{ $labels.instance }} does not answer"
          description: Trainers keep trying for their timeout, 300 s by default, and then fail.
