apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tillgate
resources: [../../gateway]
components: [../../parts/hardened]
configMapGenerator:
  - {name: site, literals: [COPY_FROM=tillgate.svc.a.internal]}
patches:
  - target: {kind: NetworkPolicy, name: from-other-site-.*}
    patch: |
      - {op: replace, path: /spec/ingress/0/from/0/ipBlock/cidr, value: 10.10.0.0/16}
  - target: {kind: NetworkPolicy, name: to-other-site-.*}
    patch: |
      - {op: replace, path: /spec/egress/0/to/0/ipBlock/cidr, value: 10.10.0.0/16}
