apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default-deny}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: names-and-metrics}
spec:
  podSelector: {}
  ingress:
    - from: [namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}]
      ports: [port: 8720]
  egress:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: kube-dns}}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: edge}
spec:
  podSelector: {matchLabels: {app: edge}}
  ingress: [ports: [port: 8443]]
  egress:
    - to: [podSelector: {matchExpressions: [{key: role, operator: In, values: [api, cde]}]}]
      ports: [port: 8700]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: behind-the-edge}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [api, cde]}]}
  ingress:
    - from: [podSelector: {matchLabels: {app: edge}}]
      ports: [port: 8700]
  egress:
    - to: [podSelector: {matchLabels: {app: redis}}]
      ports: [port: 6379]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: redis}
spec:
  podSelector: {matchLabels: {app: redis}}
  ingress:
    - from: [podSelector: {matchExpressions: [{key: role, operator: In, values: [api, cde]}]}]
      ports: [port: 6379]
---
# Each store has a policy of its own that says which roles it lets in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-stores}
spec:
  podSelector: {matchLabels: {app: tillgate}}
  egress:
    - to: [podSelector: {matchLabels: {app: postgres}}]
      ports: [port: 5432]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: administration}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [postgres, redis]}]}
  ingress:
    - from: [ipBlock: {cidr: 10.30.0.0/28}]
      ports: [port: 5432, port: 6379]
