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
    - to: [podSelector: {matchLabels: {app: tillgate}}]
      ports: [port: 8700]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: roles}
spec:
  podSelector: {matchLabels: {app: tillgate}}
  ingress:
    - from: [podSelector: {matchLabels: {app: edge}}]
      ports: [port: 8700]
  egress:
    - to: [podSelector: {matchExpressions: [{key: app, operator: In, values: [postgres, redis]}]}]
      ports: [port: 5432, port: 6379]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: stores}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [postgres, redis]}]}
  ingress:
    - from:
        - podSelector: {matchLabels: {app: tillgate}}
        - ipBlock: {cidr: 10.30.0.0/28} # the administration hosts
      ports: [port: 5432, port: 6379]
---
# A selector cannot name the pods of this cluster's twin, so each site fills in the other's range.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: other-site}
spec:
  podSelector: {}
  ingress:
    - from: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 8700, port: 5432, port: 6379]
  egress:
    - to: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 8700, port: 5432, port: 6379]
