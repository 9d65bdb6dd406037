# docs/how-to/kubernetes.md has an installation from start to end, and values-production.yaml is an example.

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  # Names of Secrets.
  pullSecrets: []

# Where executors, the launcher and the operator find the server. This release's Service, if empty.
address: ""
clusterDomain: cluster.local

# Executors, the launcher and the operator reach this release's servers over HTTPS, on port 8443 of the Service.
tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it, for NAME.NAMESPACE.svc.CLUSTER_DOMAIN.
  # If it is empty, the chart generates one for ten years. With `address`, it needs only a ca.crt to trust for that.
  existingSecret: ""

server:
  # Turn it off, and set `address`, for a release that only serves a pool or runs the operator.
  enabled: true
  replicas: 2
  # Required: where people reach it, such as https://furrow.example.com.
  publicUrl: ""
  # Required: s3://bucket/prefix, gs://bucket/prefix or az://container/prefix.
  storageUrl: ""
  # Required: a Secret whose keys become variables. It must have FURROW_DATABASE_URL and FURROW_MASTER_KEY.
  existingSecret: ""
  # Above 0, jobs run in the pods that hold the master key.
  localSlots: 0
  # It stops at once, unless local jobs are running.
  terminationGracePeriodSeconds: 7200
  # Further settings that are not secret, as NAME: value.
  env: {}
  resources:
    requests: { cpu: 100m, memory: 256Mi }
  # For a cloud's pod identity.
  serviceAccountAnnotations: {}
  podLabels: {}
  podAnnotations: {}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

# For the host of server.publicUrl.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # A Secret with the host's certificate.
  tlsSecret: ""

# Executors that stay, for one pool or for all organizations.
executor:
  enabled: false
  replicas: 1
  slots: 4
  # Required: a Secret with FURROW_EXECUTOR_TOKEN. That is a pool's token, or the server's FURROW_SHARED_EXECUTOR_TOKEN.
  existingSecret: ""
  # Running jobs finish first. An apply that is killed leaves its workspace held.
  terminationGracePeriodSeconds: 7200
  # The cache, and any state that could not be saved. Without it, both go with the pod.
  persistence:
    enabled: true
    # Leave room above FURROW_CACHE_SIZE, which is 20GB unless set in env.
    size: 30Gi
    storageClass: ""
  env: {}
  resources:
    requests: { cpu: 500m, memory: 1Gi }
  serviceAccountAnnotations: {}
  podLabels: {}
  podAnnotations: {}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

# One Kubernetes Job for each job of a pool.
launcher:
  enabled: false
  replicas: 1
  # Required: a Secret with the pool's token as FURROW_EXECUTOR_TOKEN.
  existingSecret: ""
  # An existing namespace for the Jobs. The release's own, if empty, which is refused beside a server.
  namespace: ""
  # For pods whose template names no image. The chart's own, if empty.
  image: ""
  startTimeout: 10m
  env: {}
  resources:
    requests: { cpu: 10m, memory: 64Mi }
  serviceAccountAnnotations: {}
  podLabels: {}
  podAnnotations: {}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

operator:
  enabled: false
  replicas: 1
  # The namespaces to watch. The release's own, if empty.
  namespaces: []
  allNamespaces: false
  resources:
    requests: { cpu: 10m, memory: 64Mi }
