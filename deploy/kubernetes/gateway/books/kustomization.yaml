apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: books-
labels: [{pairs: {store: books}, includeSelectors: true}, {pairs: {cost: books}, includeTemplates: true}]
resources: [../../parts/postgres]
