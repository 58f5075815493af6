apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 1
  serviceName: db
  updateStrategy: {type: OnDelete} # a store restarts when you say so
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      securityContext: {runAsUser: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      terminationGracePeriodSeconds: 120
      containers:
        - name: main
          image: postgres:18
          command: [sh, /etc/postgresql/start.sh]
          env: [{name: PGDATA, value: /var/lib/postgresql/18/tillgate}]
          envFrom: [configMapRef: {name: site}]
          ports: [{name: postgres, containerPort: 5432}]
          readinessProbe: {exec: {command: [pg_isready, --host, /tmp]}}
          resources: {requests: {cpu: "4", memory: 16Gi}, limits: {memory: 16Gi}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: config, mountPath: /etc/postgresql}
            - {name: secrets, mountPath: /secrets}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: config, configMap: {name: db}}
        - {name: secrets, projected: {defaultMode: 0440, sources: [secret: {name: authority}, secret: {name: postgres}]}}
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Ti}}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {clusterIP: None, selector: {app: postgres}, ports: [port: 5432]}
