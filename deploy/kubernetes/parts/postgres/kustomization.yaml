apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [postgres.yaml]
configMapGenerator:
  - {name: db, files: [start.sh, postgresql.conf, pg_hba.conf]}
