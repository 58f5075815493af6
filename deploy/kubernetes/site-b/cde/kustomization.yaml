apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tillgate-cde
resources: [../../cde]
components: [../../parts/hardened]
configMapGenerator:
  - {name: site, literals: [COPY_FROM=tillgate-cde.svc.cde-a.internal]}
patches:
  - target: {kind: NetworkPolicy, name: from-other-site-.*}
    patch: |
      - {op: replace, path: /spec/ingress/0/from/0/ipBlock/cidr, value: 10.20.0.0/16}
  - target: {kind: NetworkPolicy, name: to-other-site-.*}
    patch: |
      - {op: replace, path: /spec/egress/0/to/0/ipBlock/cidr, value: 10.20.0.0/16}
  - target: {kind: Service, name: api}
    patch: |
      - {op: replace, path: /spec/externalName, value: api.tillgate.svc.b.internal}
