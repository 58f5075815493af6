# A sandbox on one machine, with each role in a container. docs/operators/deployment.md says how to use it.
name: tillgate

x-tillgate: &tillgate
  image: tillgate:local
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./compose:/etc/tillgate/settings:ro
    - passwords:/passwords:ro
    - files:/var/lib/tillgate

x-role: &role
  <<: *tillgate
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on: &after-setup
    setup: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8720/readyz')"]
    interval: 10s
    start_period: 60s

x-after-passwords: &after-passwords
  passwords: {condition: service_completed_successfully}

x-redis: &redis
  image: redis:8
  user: redis
  restart: unless-stopped
  depends_on: *after-passwords
  volumes: ["passwords:/passwords:ro"]

services:
  passwords:
    image: tillgate:local
    pull_policy: build
    build: ..
    user: root # a new volume is root's
    entrypoint: [sh, /scripts/passwords.sh, /passwords]
    volumes: ["./compose:/scripts:ro", "passwords:/passwords"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    depends_on: *after-passwords
    command:
      - postgres
      - --max_connections=400
      - --wal_compression=lz4
      - --bgwriter_delay=50ms
      - --bgwriter_lru_maxpages=500
      - --backend_flush_after=256kB
      - --log_error_verbosity=terse
      - --log_min_error_statement=panic
    environment: {POSTGRES_PASSWORD_FILE: /passwords/postgres}
    volumes: ["passwords:/passwords:ro", "postgres:/var/lib/postgresql"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1], interval: 2s, retries: 60}

  redis:
    <<: *redis
    command: [sh, -c, 'exec redis-server --save "" --requirepass "$$(cat /passwords/redis)" --maxmemory 512mb --maxmemory-policy volatile-ttl']

  cde-redis:
    <<: *redis
    command: [sh, -c, 'exec redis-server --save "" --requirepass "$$(cat /passwords/cde_redis)"']

  setup:
    <<: *tillgate
    entrypoint: [sh, /etc/tillgate/settings/setup.sh]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
      cde-redis: {condition: service_started}

  sandbox: {<<: *role, command: [serve, sandbox], ports: ["127.0.0.1:8702:8702"]}
  cde: {<<: *role, command: [serve, cde], ports: ["127.0.0.1:8701:8701"]}
  api:
    <<: *role
    command: [serve, api]
    ports: ["127.0.0.1:8700:8700"]
    depends_on: # so that it is also the first to be stopped
      <<: *after-setup
      cde: {condition: service_healthy}
      sandbox: {condition: service_healthy}
  resolver: {<<: *role, command: [serve, resolver]}
  scheduler: {<<: *role, command: [serve, scheduler]}
  dispatcher: {<<: *role, command: [serve, dispatcher]}
  poster: {<<: *role, command: [serve, poster]}
  collections: {<<: *role, command: [serve, collections], ports: ["127.0.0.1:8703:8703"]}
  console: {<<: *role, command: [serve, console], ports: ["127.0.0.1:8704:8704"]}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/tillgate/compose.yaml, --storage.tsdb.path=/prometheus]
    volumes: ["./prometheus:/etc/tillgate:ro"]
    ports: ["127.0.0.1:9090:9090"]

volumes:
  passwords:
  files:
  postgres:
