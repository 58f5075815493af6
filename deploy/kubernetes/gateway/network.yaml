apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: link}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [api, resolver, scheduler]}]}
  egress:
    - to: [ipBlock: {cidr: 10.20.0.0/15}] # both sites' CDEs
      ports: [port: 8711]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: internal-api}
spec:
  podSelector: {matchLabels: {role: api}}
  ingress:
    - from:
        - ipBlock: {cidr: 10.20.0.0/15}
        - ipBlock: {cidr: 10.30.0.0/28} # the administration hosts, for an import by hand
        - podSelector: {matchLabels: {role: scheduler}}
      ports: [port: 8710]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: hsm}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [api, dispatcher, console]}]}
  egress:
    - to: [ipBlock: {cidr: 10.31.0.0/28}]
      ports: [port: 1792]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: kafka}
spec:
  podSelector: {matchExpressions: [{key: role, operator: In, values: [relay, poster, scheduler, dispatcher, collections]}]}
  egress:
    - to: [ipBlock: {cidr: 10.33.0.0/24}]
      ports: [port: 9093]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: scheduler}
spec:
  podSelector: {matchLabels: {role: scheduler}}
  egress:
    - to: [podSelector: {matchLabels: {role: api}}]
      ports: [port: 8710]
    - to: [ipBlock: {cidr: 10.34.0.0/24}] # the bank's and the providers' SFTP servers
      ports: [port: 22]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dispatcher}
spec:
  podSelector: {matchLabels: {role: dispatcher}}
  egress:
    - to: # merchants' endpoints, and nothing of ours
        - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: collections}
spec:
  podSelector: {matchLabels: {role: collections}}
  ingress:
    - from: [ipBlock: {cidr: 10.35.0.0/24}] # the lender's systems
      ports: [port: 8703]
  egress:
    - to: [ipBlock: {cidr: 10.35.0.0/24}]
      ports: [port: 443]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: console}
spec:
  podSelector: {matchLabels: {role: console}}
  ingress:
    - from: [ipBlock: {cidr: 10.36.0.0/24}] # the operators' network
      ports: [port: 8704]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shards}
spec:
  podSelector: {matchExpressions: [{key: store, operator: Exists}, {key: store, operator: NotIn, values: [control, books, collections]}]}
  ingress:
    - from: [podSelector: {matchLabels: {app: tillgate}}]
      ports: [port: 5432]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: control-store}
spec:
  podSelector: {matchLabels: {store: control}}
  ingress:
    - from: [podSelector: {matchExpressions: [{key: role, operator: In, values: [api, resolver, dispatcher, poster, scheduler, collections, console]}]}]
      ports: [port: 5432]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: books-store}
spec:
  podSelector: {matchLabels: {store: books}}
  ingress:
    - from: [podSelector: {matchExpressions: [{key: role, operator: In, values: [api, dispatcher, poster, scheduler, collections, console]}]}]
      ports: [port: 5432]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: collections-store}
spec:
  podSelector: {matchLabels: {store: collections}}
  ingress:
    - from: [podSelector: {matchExpressions: [{key: role, operator: In, values: [collections, console]}]}]
      ports: [port: 5432]
