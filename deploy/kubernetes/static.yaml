# A directory that exists already, for the pods of one namespace. Deleting these deletes no file.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: corpus
spec:
  capacity: { storage: 1Pi } # Kubernetes wants one. For a limit, use `pcache quota set`.
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  csi:
    driver: csi.pcache.io
    volumeHandle: corpus
    readOnly: true
    volumeAttributes: { path: /data/corpus }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: corpus
spec:
  volumeName: corpus
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  resources:
    requests: { storage: 1Pi }
