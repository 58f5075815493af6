apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: control-
labels: [{pairs: {store: control}, includeSelectors: true}, {pairs: {cost: payment-path}, includeTemplates: true}]
resources: [../../parts/postgres]
