# A job that reads one version of a dataset, and saves to a claim. It assumes these chart values:
#   links: [{path: /data, url: s3://BUCKET}]
#   storageClasses: [{name: pcache, path: /data/volumes}]
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  storageClassName: pcache
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 500Gi }
---
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - { key: dataset.pcache.io/imagenet, operator: In, values: [v1] }
  initContainers:
    - name: warm
      image: pcache:0.1.0
      command: [pcache, warm, /images]
      volumeMounts:
        - { name: images, mountPath: /images }
  containers:
    - name: train
      image: training # Yours, with the pcache package.
      command: [pcache, run, --, python, train.py, /images, /out]
      volumeMounts:
        - { name: images, mountPath: /images }
        - { name: out, mountPath: /out }
  volumes:
    - name: images
      csi:
        driver: csi.pcache.io
        volumeAttributes: { dataset: imagenet@v1, pin: "true" }
        # kubectl create secret generic vision --from-literal key="$(pcache key add vision --path /data)"
        nodePublishSecretRef: { name: vision }
    - name: out
      persistentVolumeClaim: { claimName: checkpoints }
