apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tillgate
resources: [names.yaml, ../parts/common, control, shard-0, books, collections, front.yaml, batch.yaml, console.yaml, network.yaml]
# A role mounts only the settings that it uses, and only the secrets that those name.
configMapGenerator:
  - {name: control, files: [settings/control.toml]}
  - {name: shards, files: [settings/shards.toml]}
  - {name: kafka, files: [settings/kafka.toml]}
  - {name: books, files: [settings/books.toml]}
  - {name: api, files: [settings/api.toml]}
  - {name: resolver, files: [settings/resolver.toml]}
  - {name: dispatcher, files: [settings/dispatcher.toml]}
  - {name: poster, files: [settings/poster.toml]}
  - {name: scheduler, files: [settings/scheduler.toml]}
  - {name: relay, files: [settings/relay.toml]}
  - {name: collections, files: [settings/collections.toml]}
  - {name: console, files: [settings/console.toml]}
  - {name: envoy, files: [envoy.yaml]}
  - {name: redis, literals: [EVICTION=volatile-ttl]}
