apiVersion: v1
kind: Namespace
metadata: {name: tillgate, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
# Both sites use one Redis, so that a repeat waits for its original wherever it lands.
apiVersion: v1
kind: Service
metadata: {name: cache}
spec: {type: ExternalName, externalName: redis.tillgate.svc.a.internal}
