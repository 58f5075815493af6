apiVersion: apps/v1
kind: Deployment
metadata: {name: console, labels: {app: tillgate}}
spec:
  replicas: 1
  selector: {matchLabels: {role: console}}
  template:
    metadata: {labels: {app: tillgate, role: console, cost: reporting}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, console]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: console}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: books, items: [{key: books_console, path: books_console}]}
              - secret: {name: collections, items: [{key: collections, path: collections}]}
              - secret: {name: approvals}
              - secret: {name: console}
---
apiVersion: v1
kind: Service
metadata: {name: console}
spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {role: console}, ports: [{port: 443, targetPort: 8704}]}
