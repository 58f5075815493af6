# Never two versions at once, so it is stopped and then started.
apiVersion: apps/v1
kind: Deployment
metadata: {name: poster, labels: {app: tillgate, side: batch}}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {role: poster}}
  template:
    metadata: {labels: {app: tillgate, role: poster, cost: books}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, poster]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: kafka}
              - configMap: {name: books}
              - configMap: {name: poster}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: kafka}
              - secret: {name: books, items: [{key: books, path: books}]}
              - secret: {name: approvals}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scheduler, labels: {app: tillgate, side: batch}}
spec:
  replicas: 1
  selector: {matchLabels: {role: scheduler}}
  template:
    metadata: {labels: {app: tillgate, role: scheduler, cost: books}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, scheduler]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: link}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: kafka}
              - configMap: {name: books}
              - configMap: {name: scheduler}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: link}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: kafka}
              - secret: {name: books, items: [{key: books, path: books}]}
              - secret: {name: approvals}
              - secret: {name: bank}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: relay, labels: {app: tillgate, side: batch}}
spec:
  replicas: 1
  selector: {matchLabels: {role: relay}}
  template:
    metadata: {labels: {app: tillgate, role: relay, cost: books}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, relay]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: shards}
              - configMap: {name: kafka}
              - configMap: {name: relay}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: shards}
              - secret: {name: kafka}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: collections, labels: {app: tillgate, side: batch}}
spec:
  replicas: 1
  selector: {matchLabels: {role: collections}}
  template:
    metadata: {labels: {app: tillgate, role: collections, cost: collections}}
    spec:
      containers: [{name: main, image: tillgate, args: [serve, collections]}]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: common}
              - configMap: {name: control}
              - configMap: {name: shards}
              - configMap: {name: kafka}
              - configMap: {name: collections}
        - name: secrets
          projected:
            sources:
              - secret: {name: authority}
              - secret: {name: control}
              - secret: {name: shards}
              - secret: {name: kafka}
              - secret: {name: books, items: [{key: books_reader, path: books_reader}]}
              - secret: {name: collections}
---
apiVersion: v1
kind: Service
metadata: {name: collections}
spec: {clusterIP: None, selector: {role: collections}, ports: [port: 8703]}
