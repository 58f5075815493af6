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
---
apiVersion: v1
kind: Service
metadata: {name: collections}
spec: {clusterIP: None, selector: {role: collections}, ports: [port: 8703]}
