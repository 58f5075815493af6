apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tillgate
resources: [../../gateway]
components: [../../parts/hardened]
configMapGenerator:
  - {name: site, literals: [COPY_FROM=]}
patches:
  - target: {kind: NetworkPolicy, name: from-other-site-.*}
    patch: |
      - {op: replace, path: /spec/ingress/0/from/0/ipBlock/cidr, value: 10.11.0.0/16}
  - target: {kind: NetworkPolicy, name: to-other-site-.*}
    patch: |
      - {op: replace, path: /spec/egress/0/to/0/ipBlock/cidr, value: 10.11.0.0/16}
  # The batch roles run in site b. Here they are ready to be scaled up if it is lost.
  - target: {kind: Deployment, labelSelector: side=batch}
    patch: |
      - {op: replace, path: /spec/replicas, value: 0}
