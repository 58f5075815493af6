# Beyond the policies in parts/common, this is all that may reach the CDE or leave it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cde}
spec:
  podSelector: {matchLabels: {role: cde}}
  ingress:
    - from:
        - ipBlock: {cidr: 10.10.0.0/15} # both sites' gateways
        - ipBlock: {cidr: 10.30.0.0/28} # the administration hosts, to reopen a restored vault
      ports: [port: 8711]
  egress:
    - to: [ipBlock: {cidr: 10.10.0.0/15}]
      ports: [port: 8710]
    - to: [ipBlock: {cidr: 10.31.1.0/28}] # the CDE's HSMs
      ports: [port: 1792]
    - to: [ipBlock: {cidr: 10.32.0.2/32}] # the proxy, which allows only the providers
      ports: [port: 3128]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: vault}
spec:
  podSelector: {matchLabels: {store: vault}}
  ingress:
    - from: [podSelector: {matchLabels: {role: cde}}]
      ports: [port: 5432]
