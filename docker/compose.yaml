# A feeder, two stand-in trainers, Prometheus and Grafana. See docs/deploying.md.
#   docker compose up                                        on generated scenes
#   DATASET=/data/VOCdevkit RECIPE=ssd512 docker compose up  also: LABELS, SPLIT, FORMAT
#   docker compose --profile gpu up                          adds a CUDA feeder with a trainer of its own
name: augfeed

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile
  args:
    BASE: ${BASE:-python:3.12-slim-bookworm}

x-augfeed: &augfeed
  <<: *confined
  image: augfeed:cpu
  pull_policy: never # `prepare` builds it
  user: ${RUN_AS:-10001:10001}

x-feeder: &feeder
  <<: *augfeed
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    prepare: {condition: service_completed_successfully}
  environment:
    AUGFEED_DATASET: /data
    AUGFEED_LABELS: ${LABELS:+/labels${LABELS}}
    AUGFEED_RECIPE: ${RECIPE:-ssd300}
    AUGFEED_SPLIT: ${SPLIT:-}
    AUGFEED_FORMAT: ${FORMAT:-}
    AUGFEED_TOKEN_FILE: /run/augfeed/token
    AUGFEED_QUEUE_MEMORY: 512MiB
  volumes:
    - ${DATASET:-scenes}:/data:ro
    - ${LABELS:-scenes}:/labels${LABELS:-}:ro # under its own name, since a file is known by its ending
    - token:/run/augfeed:ro
    - state:/var/lib/augfeed
    - shm:/dev/shm:nocopy

x-trainer: &trainer
  <<: *augfeed
  restart: unless-stopped
  entrypoint: [python, /opt/augfeed/scripts/trainer.py, --token-file=/run/augfeed/token]
  healthcheck: {disable: true}
  depends_on:
    feeder: {condition: service_healthy}
  volumes:
    - token:/run/augfeed:ro
    - shm:/dev/shm:nocopy

services:
  prepare:
    <<: *augfeed
    build: {<<: *build, target: cpu}
    pull_policy: build
    entrypoint: [python, /opt/augfeed/scripts/prepare.py]
    command: [/run/augfeed/token, /data]
    healthcheck: {disable: true}
    network_mode: none
    volumes:
      - token:/run/augfeed
      - scenes:/data

  feeder:
    <<: *feeder
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]

  trainer-1:
    <<: *trainer
    command: ["feeder:50051", --name=trainer-1, --step-seconds=0.25]

  trainer-2:
    <<: *trainer
    command: ["feeder:50051", --name=trainer-2, --step-seconds=0.1]

  feeder-gpu:
    <<: *feeder
    profiles: [gpu]
    image: augfeed:cuda
    build: {<<: *build, target: cuda}
    pull_policy: build
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:9465:9464"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  trainer-gpu:
    <<: *trainer
    profiles: [gpu]
    command: ["feeder-gpu:50051", --name=trainer-gpu, --step-seconds=0.02]
    depends_on:
      feeder-gpu: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this host may look, and there is no account to break into.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/augfeed.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/augfeed.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/augfeed.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/augfeed.json:ro
      - grafana:/var/lib/grafana

volumes:
  token:
  scenes:
  state:
  prometheus:
  grafana:
  # One /dev/shm for feeders and trainers. Unlike a shared IPC namespace, it outlives a feeder's restart.
  # Without `nocopy`, a container that is created while it is empty would give it the image's mode, 755.
  shm:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=1280m,mode=1777"}
