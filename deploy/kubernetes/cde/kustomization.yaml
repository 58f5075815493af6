apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tillgate-cde
resources: [cde.yaml, ../parts/common, vault, network.yaml]
configMapGenerator:
  - {name: cde, files: [cde.toml]}
  - {name: envoy, files: [envoy.yaml]}
  - {name: redis, literals: [EVICTION=noeviction]}
