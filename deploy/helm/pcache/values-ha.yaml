# No one node's loss stops the cluster.
master:
  replicas: 3
etcd:
  replicas: 3
gateway:
  replicas: 2
