# What the gateway's clusters and the CDE's have alike.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [edge.yaml, redis.yaml, network.yaml, other-site.yaml]
configMapGenerator:
  - {name: common, files: [common.toml]}
  - {name: link, files: [link.toml]}
