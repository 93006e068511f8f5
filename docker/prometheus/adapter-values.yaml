# Helm values for prometheus-adapter, which gives Kubernetes' autoscaler each pod's worker load, from 0 to 1.
rules:
  custom:
    - seriesQuery: augfeed_worker_busy_seconds_total{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^.*$, as: augfeed_worker_busy_ratio}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
        / sum by (<<.GroupBy>>) (augfeed_workers{<<.LabelMatchers>>} > 0)
