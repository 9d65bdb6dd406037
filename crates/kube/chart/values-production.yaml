# An example for production on AWS, with ingress-nginx and cert-manager: two servers, and two executors that all
# organizations share. docs/how-to/kubernetes.md shows how to create the two Secrets that it names.

image:
  repository: registry.example.com/furrow

server:
  replicas: 2
  publicUrl: https://furrow.example.com
  storageUrl: s3://example-furrow/main
  existingSecret: furrow-server
  serviceAccountAnnotations:
    # A role that may read, write, list and delete the bucket's objects.
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/furrow-server
  env:
    AWS_REGION: eu-west-1
    # The network of the ingress controller's pods.
    FURROW_TRUSTED_PROXY: 10.0.0.0/16
    FURROW_LOG_FORMAT: json
    # JSON plans hold sensitive values.
    FURROW_PLAN_RETENTION: 30d
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { memory: 2Gi }

ingress:
  enabled: true
  className: nginx
  tlsSecret: furrow-public-tls
  annotations:
    cert-manager.io/cluster-issuer: letsencrypt
    # Furrow has limits of its own on uploads, and streams them.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "120"

executor:
  enabled: true
  replicas: 2
  slots: 4
  existingSecret: furrow-executor
  persistence:
    size: 80Gi
  env:
    FURROW_LOG_FORMAT: json
    FURROW_PROVIDERS_FROM_SERVER: "true"
    # All four jobs fit into the pod's memory, and into its volume beside the cache.
    FURROW_JOB_MEMORY: 3GB
    FURROW_JOB_DISK: 10GB
  resources:
    requests: { cpu: "2", memory: 6Gi }
    limits: { memory: 13Gi }
  podAnnotations:
    # An eviction would wait for running applies, but only as long as the autoscaler does.
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
