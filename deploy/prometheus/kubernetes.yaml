# For a Prometheus in each cluster's `monitoring` namespace. Evaluate rules.yaml where all four clusters' series meet.
global: {scrape_interval: 15s}
scrape_configs:
  - job_name: tillgate
    kubernetes_sd_configs:
      - {role: pod, namespaces: {names: [tillgate, tillgate-cde]}}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: ops, action: keep}
      - {action: labelmap, regex: __meta_kubernetes_pod_label_(role|track)}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
