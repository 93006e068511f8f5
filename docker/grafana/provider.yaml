apiVersion: 1
providers:
  - name: augfeed
    type: file
    options: {path: /etc/grafana/dashboards}
