# There is no access log, since a path can hold a client secret.
admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}} # for the drain in edge.yaml
overload_manager:
  resource_monitors:
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 20000
    - name: envoy.resource_monitors.fixed_heap
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
        max_heap_size_bytes: 1610612736 # three quarters of the pod's limit
  actions: # to be killed for its memory would cut the payments in flight
    - name: envoy.overload_actions.shrink_heap
      triggers: [{name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.9}}]
    - name: envoy.overload_actions.stop_accepting_requests
      triggers: [{name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.95}}]
static_resources:
  listeners:
    - address: {socket_address: {address: 0.0.0.0, port_value: 8443}}
      per_connection_buffer_limit_bytes: 32768
      filter_chains:
        - transport_socket_connect_timeout: 10s
          transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              common_tls_context:
                tls_params: {tls_minimum_protocol_version: TLSv1_2}
                alpn_protocols: [h2, http/1.1]
                tls_certificates:
                  - {certificate_chain: {filename: /secrets/tls.crt}, private_key: {filename: /secrets/tls.key}}
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                use_remote_address: true
                normalize_path: true
                request_headers_timeout: 10s
                stream_idle_timeout: 60s
                common_http_protocol_options: {idle_timeout: 120s}
                http2_protocol_options: {max_concurrent_streams: 100, initial_stream_window_size: 65536, initial_connection_window_size: 1048576}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
                route_config:
                  response_headers_to_add: [header: {key: strict-transport-security, value: max-age=31536000}]
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      retry_policy:
                        retry_on: connect-failure # never after a byte was sent
                        num_retries: 2
                        host_selection_retry_max_attempts: 5
                        retry_host_predicate:
                          - name: envoy.retry_host_predicates.previous_hosts
                            typed_config: {"@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate}
                      routes:
                        # These are for the health checks below. They name the stores, and each call tries them all.
                        - match: {safe_regex: {regex: "/(healthz|readyz)"}}
                          direct_response: {status: 404}
                        # Cohort 00, which is 1% of merchants: their keys begin sk_live_00 or pk_live_00, here plain or in base64.
                        - match:
                            prefix: /v1/
                            headers:
                              - name: authorization
                                string_match: {safe_regex: {regex: "(Bearer [sp]k_live_00|Basic c[2G]tfbGl2ZV8wM[A-P]).*"}}
                          route: {cluster: canary, timeout: 45s}
                        - match: {prefix: /}
                          route: {cluster: api, timeout: 45s} # a confirm that fails over is two 3 s and two 8 s calls, and their commits
  clusters:
    - name: api
      cluster_type: &dns
        name: envoy.cluster.dns
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster
          dns_refresh_rate: 2s
          dns_lookup_family: V4_ONLY
      connect_timeout: 1s
      per_connection_buffer_limit_bytes: 32768
      ignore_health_on_host_removal: true # a pod that is about to stop leaves the DNS, but still passes its checks
      # By default, with half of the pods failing, as when a site is lost, Envoy would use the failing ones too.
      common_lb_config: &balancing {locality_weighted_lb_config: {}, healthy_panic_threshold: {value: 0}}
      circuit_breakers: &limits {thresholds: [{max_connections: 20000, max_pending_requests: 20000, max_requests: 20000, max_retries: 20000}]}
      health_checks: &checks
        - {timeout: 2s, interval: 2s, no_traffic_interval: 2s, unhealthy_threshold: 2, healthy_threshold: 1, http_health_check: {path: /readyz}}
      transport_socket: &tls
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_params: {tls_maximum_protocol_version: TLSv1_3}
            validation_context:
              trusted_ca: {filename: /secrets/ca.crt}
              match_typed_subject_alt_names: [{san_type: DNS, matcher: {exact: api}}]
      load_assignment:
        cluster_name: api
        endpoints:
          - locality: {zone: a}
            load_balancing_weight: 70
            lb_endpoints: [endpoint: {address: {socket_address: {address: api.tillgate.svc.a.internal, port_value: 8700}}}]
          - locality: {zone: b}
            load_balancing_weight: 30
            lb_endpoints: [endpoint: {address: {socket_address: {address: api.tillgate.svc.b.internal, port_value: 8700}}}]
    # With no canary pod up, its merchants go where the others do.
    - name: canary
      cluster_type: *dns
      connect_timeout: 1s
      per_connection_buffer_limit_bytes: 32768
      ignore_health_on_host_removal: true
      common_lb_config: *balancing
      circuit_breakers: *limits
      health_checks: *checks
      transport_socket: *tls
      load_assignment:
        cluster_name: canary
        endpoints:
          - locality: {zone: a}
            load_balancing_weight: 70
            lb_endpoints: [endpoint: {address: {socket_address: {address: api-canary.tillgate.svc.a.internal, port_value: 8700}}}]
          - locality: {zone: b}
            load_balancing_weight: 30
            lb_endpoints: [endpoint: {address: {socket_address: {address: api-canary.tillgate.svc.b.internal, port_value: 8700}}}]
          - locality: {zone: a}
            load_balancing_weight: 70
            priority: 1
            lb_endpoints: [endpoint: {address: {socket_address: {address: api.tillgate.svc.a.internal, port_value: 8700}}}]
          - locality: {zone: b}
            load_balancing_weight: 30
            priority: 1
            lb_endpoints: [endpoint: {address: {socket_address: {address: api.tillgate.svc.b.internal, port_value: 8700}}}]
