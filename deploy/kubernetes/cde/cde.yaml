apiVersion: v1
kind: Namespace
metadata: {name: tillgate-cde, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cde, labels: {app: tillgate}}
spec:
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  selector: {matchLabels: {role: cde}}
  template:
    metadata: {labels: {app: tillgate, role: cde, cost: payment-path}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, cde]}]
      volumes:
        - {name: settings, projected: {sources: [configMap: {name: common}, configMap: {name: link}, configMap: {name: cde}]}}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: link}
              - secret: {name: cde}
              - secret: {name: redis, items: [{key: redis, path: redis}]}
---
apiVersion: v1
kind: Service
metadata: {name: cde}
spec: {clusterIP: None, selector: {role: cde}, ports: [{name: public, port: 8700}, {name: link, port: 8711}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: cde}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: cde}
  minReplicas: 3
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: tillgate_provider_calls_in_flight}
        target: {type: AverageValue, averageValue: "200"}
  behavior: {scaleDown: {stabilizationWindowSeconds: 900}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cde}
spec: {maxUnavailable: 1, selector: {matchLabels: {role: cde}}}
---
# Both sites use one Redis, since a card may be entered in one and charged from the other.
apiVersion: v1
kind: Service
metadata: {name: cache}
spec: {type: ExternalName, externalName: redis.tillgate-cde.svc.cde-a.internal}
---
# This site's api.
apiVersion: v1
kind: Service
metadata: {name: api}
spec: {type: ExternalName, externalName: api.tillgate.svc.a.internal}
