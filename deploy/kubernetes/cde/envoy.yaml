# There is no access log, since a path can hold a client secret.
static_resources:
  listeners:
    - address: {socket_address: {address: 0.0.0.0, port_value: 8443}}
      per_connection_buffer_limit_bytes: 65536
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
            - name: envoy.filters.network.connection_limit
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.connection_limit.v3.ConnectionLimit
                stat_prefix: edge
                max_connections: 20000
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                use_remote_address: true
                request_headers_timeout: 10s
                common_http_protocol_options: {idle_timeout: 120s}
                http2_protocol_options: {max_concurrent_streams: 100}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
                route_config:
                  response_headers_to_add: [header: {key: strict-transport-security, value: max-age=31536000}]
                  virtual_hosts:
                    - name: cde
                      domains: ["*"]
                      retry_policy: {retry_on: connect-failure, num_retries: 2} # never after a byte was sent
                      routes:
                        - match: {prefix: /}
                          route: {cluster: cde, timeout: 30s}
  clusters:
    - name: cde
      type: STRICT_DNS
      dns_refresh_rate: 2s
      dns_lookup_family: V4_ONLY
      connect_timeout: 1s
      common_lb_config: {locality_weighted_lb_config: {}}
      circuit_breakers: {thresholds: [{max_connections: 20000, max_pending_requests: 20000, max_requests: 20000}]}
      health_checks:
        - {timeout: 2s, interval: 2s, no_traffic_interval: 2s, unhealthy_threshold: 2, healthy_threshold: 1, http_health_check: {path: /readyz}}
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            validation_context:
              trusted_ca: {filename: /secrets/ca.crt}
              match_typed_subject_alt_names: [{san_type: DNS, matcher: {exact: cde}}]
      load_assignment:
        cluster_name: cde
        endpoints:
          - locality: {zone: a}
            load_balancing_weight: 70
            lb_endpoints: [endpoint: {address: {socket_address: {address: cde.tillgate-cde.svc.cde-a.internal, port_value: 8700}}}]
          - locality: {zone: b}
            load_balancing_weight: 30
            lb_endpoints: [endpoint: {address: {socket_address: {address: cde.tillgate-cde.svc.cde-b.internal, port_value: 8700}}}]
