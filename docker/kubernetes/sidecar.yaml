# A feeder beside one training job, as a native sidecar (Kubernetes 1.29 or newer): it is ready before the
# trainer starts and is stopped after it ends. Batches go through the pod's shared memory.
# Needs the Secret augfeed-token, the claim `dataset`, and your registry in `image`.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-with-augfeed
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named augfeed would set AUGFEED_* variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # Lets a trainer with another runAsUser read the shared memory.
        supplementalGroups: [10001]
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: feeder
          image: augfeed:cpu
          restartPolicy: Always
          env:
            - {name: AUGFEED_DATASET, value: /data}
            - {name: AUGFEED_RECIPE, value: ssd300}
            - {name: AUGFEED_LISTEN, value: "127.0.0.1:50051"}
            - {name: AUGFEED_TOKEN_FILE, value: /run/augfeed/token}
            - {name: AUGFEED_SHM_GROUP, value: "10001"}
            - {name: AUGFEED_CACHE, value: 4GiB}
            - {name: AUGFEED_QUEUE_MEMORY, value: 1GiB}
            - {name: AUGFEED_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9464}
          # The trainer starts once this passes. Indexing a large dataset takes minutes.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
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
            - {name: shm, mountPath: /dev/shm}
      containers:
        # A stand-in: put your own image, command and GPU here.
        - name: trainer
          image: augfeed:cpu
          command: [python, /opt/augfeed/scripts/trainer.py]
          args: ["127.0.0.1:50051", --token-file=/run/augfeed/token, --epochs=10]
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /run/augfeed, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: dataset
          persistentVolumeClaim: {claimName: dataset, readOnly: true}
        - name: token
          secret: {secretName: augfeed-token}
        - name: state
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
