apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: vault-
labels: [{pairs: {store: vault}, includeSelectors: true}, {pairs: {cost: payment-path}, includeTemplates: true}]
resources: [../../parts/postgres]
