# Stateless replicas for many jobs: Loader("augfeed:50051", token=...) finds them all by DNS.
# Needs the Secret augfeed-token, a claim `dataset` that many nodes can mount, and your registry in `image`.
apiVersion: v1
kind: Service
metadata:
  name: augfeed
spec:
  clusterIP: None # one record for each ready pod; the Loader spreads blocks over them itself
  selector: {app.kubernetes.io/name: augfeed}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
    - {name: metrics, port: 9464}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: augfeed
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: augfeed}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: augfeed}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: augfeed}
      containers:
        - name: feeder
          image: augfeed:cpu # or augfeed:cuda, with nvidia.com/gpu: 1 among the limits
          env:
            - {name: AUGFEED_DATASET, value: /data}
            - {name: AUGFEED_RECIPE, value: ssd300}
            - {name: AUGFEED_TOKEN_FILE, value: /run/augfeed/token}
            - {name: AUGFEED_CACHE, value: 4GiB}
            - {name: AUGFEED_QUEUE_MEMORY, value: 1GiB}
            - {name: AUGFEED_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # /healthz answers while feeds open, so a slow start is never taken for a dead process.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not a gRPC probe, which cannot speak TLS.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "4", memory: 6Gi}
            limits: {cpu: "4", memory: 6Gi} # the CPU limit sets the number of workers
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: dataset, mountPath: /data, readOnly: true}
            - {name: token, mountPath: /run/augfeed, readOnly: true}
            - {name: state, mountPath: /var/lib/augfeed}
      volumes:
        - name: dataset
          persistentVolumeClaim: {claimName: dataset, readOnly: true}
        - name: token
          secret: {secretName: augfeed-token}
        - name: state
          emptyDir: {}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: augfeed
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: augfeed}
  minReplicas: 2
  maxReplicas: 16
  # Never scale on queue depth: a deep queue means spare capacity.
  metrics:
    - type: Pods
      pods:
        metric: {name: augfeed_worker_busy_ratio} # from ../prometheus/adapter-values.yaml
        target: {type: AverageValue, averageValue: 700m}
  # A new replica is busier while its cache fills, and a removed one takes its cache along.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: augfeed
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: augfeed}
---
# The token and the batches travel without TLS, so only this namespace's pods may connect for them.
# For trainers elsewhere: kubectl label namespace NAME augfeed-trainers=true
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: augfeed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: augfeed}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {augfeed-trainers: "true"}
      ports: [{port: 50051}]
    - ports: [{port: 9464}] # for Prometheus, wherever it runs; the status page asks for the token
