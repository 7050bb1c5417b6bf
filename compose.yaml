# `setup` generates the secrets and writes each server's configuration into its volume, with the
# code that `make stack` uses. Only the dashboard and the phones' listeners are published.
name: hubbub

x-service: &service
  user: "1000:1000"
  restart: unless-stopped
  depends_on:
    setup: { condition: service_completed_successfully }

x-hubbub: &hubbub
  <<: *service
  build: .
  init: true
  env_file: [{ path: .env, required: false }]
  entrypoint: ["sh", "-c", '. /state/operator/env && exec hubbub "$$@"', "hubbub"]
  volumes: ["operator:/state/operator:ro", "history:/state/history"]

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  retries: 24

services:
  setup:
    build: .
    env_file: [{ path: .env, required: false }]
    command: python -m deploy.stack --containers --folder /state
    volumes:
      - operator:/state/operator
      - mosquitto:/state/mosquitto
      - redis:/state/redis
      - kafka:/state/kafka
      - ./.tls:/state/tls:ro

  mosquitto:
    <<: *service
    build: .
    env_file: [{ path: .env, required: false }]
    # The accounts are restored from Redis at every start, also when this service restarts alone.
    command:
      - sh
      - -c
      - >-
        (. /state/operator/env && python -m deploy.accounts /state/mosquitto/accounts.json) &&
        exec mosquitto -c /state/mosquitto/mosquitto.conf
    depends_on:
      redis: { condition: service_healthy }
    volumes:
      - operator:/state/operator:ro
      - mosquitto:/state/mosquitto
      - ./.tls:/state/tls:ro
    ports:
      - 127.0.0.1:1883:1883
      - 8883:8883 # nothing listens here until there is a certificate
    healthcheck:
      <<: *healthcheck
      test: python -c "import socket; socket.create_connection(('mosquitto', 1884))"

  redis:
    <<: *service
    image: redis:7.4.6-alpine
    command: redis-server /state/redis/redis.conf
    volumes: ["redis:/state/redis"]
    healthcheck:
      <<: *healthcheck
      test: redis-cli -h redis ping | grep -q NOAUTH

  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    command:
      - sh
      - -c
      - >-
        /opt/kafka/bin/kafka-storage.sh format --ignore-formatted -t hubbub -c "$$0" &&
        exec /opt/kafka/bin/kafka-server-start.sh "$$0"
      - /state/kafka/kafka.properties
    environment:
      LOG_DIR: /state/kafka/logs
    volumes: ["kafka:/state/kafka"]
    healthcheck:
      <<: *healthcheck
      test: nc -z kafka 9092

  hubbub:
    <<: *hubbub
    command: serve --host 0.0.0.0 --port 8000
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 20s
    depends_on:
      mosquitto: { condition: service_healthy }
      redis: { condition: service_healthy }
      kafka: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"

  fleet:
    <<: *hubbub
    command: simulate --live --phones 200
    depends_on:
      hubbub: { condition: service_healthy }

volumes:
  operator:
  history:
  mosquitto:
  redis:
  kafka:
