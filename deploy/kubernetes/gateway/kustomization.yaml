apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tillgate
resources: [names.yaml, ../parts/common, control, shard-0, books, collections, front.yaml, batch.yaml, console.yaml, network.yaml]
configMapGenerator:
  - {name: stores, files: [stores.toml]}
  - {name: front, files: [front.toml]}
  - {name: batch, files: [batch.toml]}
  - {name: console, files: [console.toml]}
  - {name: envoy, files: [envoy.yaml]}
  - {name: redis, literals: [EVICTION=volatile-ttl]}
# The roles that face merchants get no password that can write to the books.
patches:
  - target: {kind: Deployment, labelSelector: side=front}
    patch: |
      - op: add
        path: /spec/template/spec/volumes
        value:
          - {name: settings, projected: {sources: [configMap: {name: common}, configMap: {name: stores}, configMap: {name: front}]}}
          - name: secrets
            projected:
              sources:
                - secret: {name: authority}
                - secret: {name: link}
                - secret: {name: stores}
                - secret: {name: front}
                - secret: {name: redis, items: [{key: redis, path: redis}]}
  - target: {kind: Deployment, labelSelector: side=batch}
    patch: |
      - op: add
        path: /spec/template/spec/volumes
        value:
          - {name: settings, projected: {sources: [configMap: {name: common}, configMap: {name: stores}, configMap: {name: batch}]}}
          - name: secrets
            projected:
              sources:
                - secret: {name: authority}
                - secret: {name: link}
                - secret: {name: stores}
                - secret: {name: batch}
