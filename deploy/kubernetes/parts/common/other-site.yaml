# A selector cannot name the pods of this cluster's twin, so each site fills in the other's range, and it is the
# caller's own site that decides who may call.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-other-site-edge}
spec:
  podSelector: {matchLabels: {app: edge}}
  egress:
    - to: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 8700]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-other-site-redis}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [api, cde]}]}
  egress:
    - to: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 6379]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-other-site-stores}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [tillgate, postgres]}]}
  egress:
    - to: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 5432]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: from-other-site-edge}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [api, cde]}]}
  ingress:
    - from: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 8700]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: from-other-site-redis}
spec:
  podSelector: {matchLabels: {app: redis}}
  ingress:
    - from: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 6379]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: from-other-site-stores}
spec:
  podSelector: {matchLabels: {app: postgres}}
  ingress:
    - from: [ipBlock: {cidr: 192.0.2.0/32}]
      ports: [port: 5432]
