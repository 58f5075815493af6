# What every pod is denied, and what every role's Deployment has beyond its few lines.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: tillgate, newName: registry.example.com/tillgate, newTag: 0.1.0}
  - {name: tillgate-canary, newName: registry.example.com/tillgate, newTag: 0.1.0}
patches:
  - {target: {kind: Deployment, labelSelector: app=tillgate}, path: role.yaml}
  - target: {kind: Deployment|StatefulSet}
    patch: |
      - {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
      - {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
