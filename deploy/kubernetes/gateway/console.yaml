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
        - {name: settings, projected: {sources: [configMap: {name: common}, configMap: {name: stores}, configMap: {name: console}]}}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: link}
              - secret: {name: stores}
              - secret: {name: console}
              - secret: {name: batch, items: [{key: approvals.pem, path: approvals.pem}, {key: collections, path: collections}, {key: collections_key, path: collections_key}]}
---
apiVersion: v1
kind: Service
metadata: {name: console}
spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {role: console}, ports: [{port: 443, targetPort: 8704}]}
