apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  replicas: 3
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge, cost: payment-path}}
    spec:
      securityContext: {runAsUser: 101, fsGroup: 101}
      terminationGracePeriodSeconds: 45
      containers:
        - name: main
          image: envoyproxy/envoy:v1.35.0
          command: [envoy, --config-path, /etc/envoy/envoy.yaml, --disable-hot-restart]
          ports: [{name: https, containerPort: 8443}]
          readinessProbe: {tcpSocket: {port: https}}
          lifecycle: {preStop: {sleep: {seconds: 30}}} # Envoy itself would drop the requests in flight
          resources: {requests: {cpu: "1", memory: 256Mi}, limits: {memory: 1Gi}}
          volumeMounts:
            - {name: config, mountPath: /etc/envoy}
            - {name: secrets, mountPath: /secrets}
      volumes:
        - {name: config, configMap: {name: envoy}}
        - {name: secrets, projected: {sources: [secret: {name: authority}, secret: {name: edge}]}}
---
apiVersion: v1
kind: Service
metadata: {name: edge}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: edge}
  ports: [{port: 443, targetPort: https}]
