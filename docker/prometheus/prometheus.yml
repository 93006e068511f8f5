global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: augfeed
    static_configs:
      - targets: ["feeder:9464"]
    # By DNS, so that it is no target, and not down, without Compose's gpu profile.
    dns_sd_configs:
      - {names: [feeder-gpu], type: A, port: 9464}
