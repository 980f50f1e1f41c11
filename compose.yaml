# Postbell and its four servers on one host. See docs/deploy.md.
name: postbell

# The services take the key from .env itself, so that a sandbox's key in the shell cannot replace it.
x-required: ${POSTBELL_SECRET_KEY:?set it in .env}

x-service: &service
  restart: unless-stopped
  stop_grace_period: 30s
  logging:
    driver: local # rotates

x-timing: &timing
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

x-postbell: &postbell
  <<: *service
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: .env
  environment:
    POSTBELL_CONFIG: /project/postbell.yaml
    POSTBELL_DATABASE_URL: postgresql://postbell:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/postbell
    POSTBELL_AMQP_URL: amqp://postbell:${RABBITMQ_PASSWORD:?set it in .env}@rabbitmq:5672/
    POSTBELL_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    POSTBELL_KAFKA_URL: ${KAFKA_URL:-kafka:9092}
    POSTBELL_METRICS_HOST: 0.0.0.0 # for a scraper on this network; the port is not published
    POSTBELL_METRICS_PORT: "9100"
  volumes:
    # The directory and not its files, so that a file that an editor replaces is reloaded.
    - type: bind
      source: ${PROJECT_DIR:-./project}
      target: /project
      read_only: true
      bind:
        create_host_path: false

x-role: &role
  <<: *postbell
  depends_on:
    migrate:
      condition: service_completed_successfully
  healthcheck:
    <<: *timing
    test:
      - CMD
      - python
      - -c
      - |
        import http.client, os, sys
        role = http.client.HTTPConnection("127.0.0.1", int(os.environ["POSTBELL_METRICS_PORT"]), timeout=8)
        role.request("GET", "/health/ready")
        sys.exit(role.getresponse().status != 200)

services:
  migrate:
    <<: *postbell
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}
      redis: {condition: service_healthy}
      kafka: {condition: service_healthy}

  router:
    <<: *role
    command: [router]

  worker:
    <<: *role
    command: [worker]

  scheduler:
    <<: *role
    command: [scheduler]

  api:
    <<: *role
    command: [api, --host, 0.0.0.0, --port, "8080"]
    ports: ["${API_PORT:-8080}:8080"]

  postgres:
    <<: *service
    image: postgres:18
    shm_size: 256mb
    environment:
      POSTGRES_USER: postbell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql"] # from 18 on, not its data/
    healthcheck:
      <<: *timing
      # Over TCP, on which the temporary server of the first start does not listen.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postbell]

  rabbitmq:
    <<: *service
    image: rabbitmq:4.2
    hostname: rabbitmq # the data is stored under the node's name
    user: rabbitmq # an early health check as root would write a cookie that the server cannot read
    environment:
      RABBITMQ_DEFAULT_USER: postbell
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in .env}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      <<: *timing
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_listener, "5672"]

  redis:
    <<: *service
    image: redis:8
    command:
      - redis-server
      - --maxmemory-policy
      - noeviction
      - --appendonly
      - "yes"
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  kafka:
    <<: *service
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: INTERNAL://:9092,CONTROLLER://localhost:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:9092,HOST://127.0.0.1:${KAFKA_PORT:-9094}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: "4"
      KAFKA_MESSAGE_MAX_BYTES: "4194304" # an event of 1 MiB does not fit the default
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:${KAFKA_PORT:-9094}:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *timing
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]

volumes:
  postgres:
  rabbitmq:
  redis:
  kafka:
