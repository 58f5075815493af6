apiVersion: apps/v1
kind: Deployment
metadata: {name: api, labels: {app: tillgate}}
spec:
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  selector: {matchLabels: {role: api, track: stable}}
  template:
    metadata: {labels: {app: tillgate, role: api, track: stable, cost: payment-path}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, api]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: link}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: api}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: link}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: books, items: [{key: books_reader, path: books_reader}]}
              - secret: {name: api}
              - secret: {name: redis, items: [{key: redis, path: redis}]}
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec: {clusterIP: None, selector: {role: api, track: stable}, ports: [{name: public, port: 8700}, {name: internal, port: 8710}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: api}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  minReplicas: 3
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: tillgate_cde_calls_in_flight}
        target: {type: AverageValue, averageValue: "200"}
  behavior: {scaleDown: {stabilizationWindowSeconds: 900}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {maxUnavailable: 1, selector: {matchLabels: {role: api, track: stable}}}
---
# envoy.yaml sends it the merchants of cohort 00.
apiVersion: apps/v1
kind: Deployment
metadata: {name: api-canary, labels: {app: tillgate}}
spec:
  replicas: 1
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
  selector: {matchLabels: {role: api, track: canary}}
  template:
    metadata: {labels: {app: tillgate, role: api, track: canary, cost: payment-path}}
    spec:
      containers: [{name: main, image: tillgate-canary, args: [serve, api]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: link}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: api}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: link}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: books, items: [{key: books_reader, path: books_reader}]}
              - secret: {name: api}
              - secret: {name: redis, items: [{key: redis, path: redis}]}
---
apiVersion: v1
kind: Service
metadata: {name: api-canary}
spec: {clusterIP: None, selector: {role: api, track: canary}, ports: [port: 8700]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: resolver, labels: {app: tillgate}}
spec:
  replicas: 1
  selector: {matchLabels: {role: resolver}}
  template:
    metadata: {labels: {app: tillgate, role: resolver, cost: payment-path}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, resolver]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: link}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: resolver}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: link}
              - secret: {name: control}
              - secret: {name: shards}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatcher, labels: {app: tillgate}}
spec:
  replicas: 1
  selector: {matchLabels: {role: dispatcher}}
  template:
    metadata: {labels: {app: tillgate, role: dispatcher, cost: webhooks}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, dispatcher]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: kafka}
              - configMap: {name: dispatcher}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: kafka}
              - secret: {name: books, items: [{key: books_reader, path: books_reader}]}
              - secret: {name: api, items: [{key: pin, path: pin}]}
