# Lets a Fluid Dataset with a ThinRuntime mount a PCache cluster. See docs/kubernetes.md.
apiVersion: data.fluid.io/v1alpha1
kind: ThinRuntimeProfile
metadata:
  name: pcache
spec:
  fileSystemType: fuse.pcache
  fuse:
    image: pcache
    imageTag: 0.1.0-root
    imagePullPolicy: IfNotPresent
    command: [/usr/lib/pcache/fluid-mount]
