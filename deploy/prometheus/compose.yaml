global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yaml]
scrape_configs:
  - job_name: tillgate
    static_configs:
      - targets: ["api:8720", "cde:8720", "resolver:8720", "scheduler:8720", "dispatcher:8720", "poster:8720", "collections:8720", "console:8720"]
    relabel_configs:
      - {source_labels: [__address__], regex: "(.*):.*", target_label: role}
