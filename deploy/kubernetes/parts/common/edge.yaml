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
      terminationGracePeriodSeconds: 65
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: edge}}}
      containers:
        - name: main
          image: envoyproxy/envoy:v1.40.2
          command: [envoy, --config-path, /etc/envoy/envoy.yaml, --disable-hot-restart, --concurrency, "2", --drain-strategy, immediate]
          ports: [{name: https, containerPort: 8443}]
          readinessProbe: {tcpSocket: {port: https}}
          lifecycle:
            preStop: # SIGTERM cuts every request, so first have each kept connection closed after its next answer
              exec:
                command:
                  - bash
                  - -c
                  - >-
                    exec 3<>/dev/tcp/127.0.0.1/9901 &&
                    printf 'POST /drain_listeners?graceful&skip_exit HTTP/1.1\r\nHost: admin\r\nContent-Length: 0\r\n\r\n' >&3 &&
                    sleep 60
          resources: {requests: {cpu: "1", memory: 256Mi}, limits: {memory: 2Gi}}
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: edge}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: edge}}}
