apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: shard-0-
labels: [{pairs: {store: shard-0}, includeSelectors: true}, {pairs: {cost: payment-path}, includeTemplates: true}]
resources: [../../parts/postgres]
