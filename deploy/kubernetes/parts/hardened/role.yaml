apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      securityContext: {runAsUser: 10001, fsGroup: 10001}
      terminationGracePeriodSeconds: 45 # the pause below, and 25 s for the requests in flight
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: tillgate}}
          matchLabelKeys: [role]
      containers:
        - name: main
          ports: [{name: ops, containerPort: 8720}]
          startupProbe: {httpGet: {path: /healthz, port: ops}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: ops}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: ops}, periodSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 10}}} # until its callers have seen it leave the DNS
          resources: {requests: {cpu: "1", memory: 512Mi}, limits: {memory: 2Gi}}
          volumeMounts:
            - {name: settings, mountPath: /etc/tillgate/settings}
            - {name: secrets, mountPath: /secrets}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
