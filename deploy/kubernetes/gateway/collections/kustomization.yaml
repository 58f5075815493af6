apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: collections-
labels: [{pairs: {store: collections}, includeSelectors: true}, {pairs: {cost: collections}, includeTemplates: true}]
resources: [../../parts/postgres]
