apiVersion: v2
name: pcache
description: One cache, of the disks that GPU nodes already have, in front of object storage
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
