apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis, cost: payment-path}}
    spec:
      securityContext: {runAsUser: 999, fsGroup: 999}
      containers:
        - name: main
          image: redis:8
          command:
            - sh
            - -c
            - >-
              exec redis-server --save "" --maxmemory 2gb --maxmemory-policy "$EVICTION"
              --port 0 --tls-port 6379 --tls-auth-clients no
              --tls-cert-file /secrets/redis.crt --tls-key-file /secrets/redis.key --requirepass "$(cat /secrets/redis)"
          envFrom: [configMapRef: {name: redis}]
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: redis}}
          resources: {requests: {cpu: 500m, memory: 3Gi}, limits: {memory: 3Gi}}
          volumeMounts: [{name: secrets, mountPath: /secrets}]
      volumes:
        - {name: secrets, secret: {secretName: redis}}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec: {clusterIP: None, selector: {app: redis}, ports: [port: 6379]}
