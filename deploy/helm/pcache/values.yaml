# docs/kubernetes.md explains these. Each `memory` is PCache's budget; the pod requests a quarter more.

image:
  repository: pcache # Built from the repository's Dockerfile.
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

secrets:
  cluster: "" # A Secret whose entry `secret` is the cluster's. With none, the chart makes one.
  origins: "" # A Secret whose entries become the servers' variables, such as AWS_ACCESS_KEY_ID.

# For the servers' cloud identity, such as an IAM role.
serviceAccountAnnotations: {}

tls: false
# How long a silent client keeps its locks and uncommitted writes. It has to outlast a pod's restart.
leaseTtl: 60s

# Each has a `path`, a `url` and, optionally, the `flags` of `pcache link add`.
links: []
# Each has a `name`, a `path` in a link and, optionally, `reclaimPolicy` and `pin`.
storageClasses: []
# Each has `paths` to fetch and, optionally, `everywhere`.
warmups: []

master:
  replicas: 1 # More need etcd.
  cpu: 500m
  memory: 1Gi
  storage: { size: 20Gi, className: "" } # For the embedded store.
  nodeSelector: {}
  tolerations: []

etcd:
  endpoints: [] # HOST:PORT of each member of your own.
  tlsSecret: "" # For those: a Secret with ca.crt, tls.crt and tls.key.
  replicas: 0 # Or this many from the chart, placed as the masters are. It cannot change later.
  image: registry.k8s.io/etcd:3.5.21-0
  cpu: 500m
  memory: 2Gi
  quota: 8Gi
  storage: { size: 20Gi, className: "" }

# Each chosen node runs a worker, a mount and the CSI driver, on its own network.
nodes:
  selector: {}
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
  directory: /var/lib/pcache
  kubeletDirectory: /var/lib/kubelet
  priorityClassName: system-node-critical

worker:
  disks: [] # A directory on each local disk. With none, the cache is in nodes.directory.
  cacheSize: "" # A share of the free space.
  cpu: "1"
  memory: 2Gi
  port: 7473
  httpPort: 7474

mount:
  cpu: 500m
  memory: 1Gi
  httpPort: 7476

csi:
  name: csi.pcache.io
  labelNodes: true
  httpPort: 7477
  images:
    registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.13.0
    provisioner: registry.k8s.io/sig-storage/csi-provisioner:v5.2.0
    resizer: registry.k8s.io/sig-storage/csi-resizer:v1.13.2

gateway:
  replicas: 0
  tlsSecret: "" # A Secret with tls.crt and tls.key.
  cpu: 500m

serviceMonitor:
  enabled: false
  labels: {}
