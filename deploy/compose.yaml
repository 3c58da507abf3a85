# A gateway on PostgreSQL. Once, in this folder:
#
#   (umask 077; printf 'POSTGRES_PASSWORD=%s\nPOSTERN_ADMIN_KEY=%s\nPOSTERN_SECRET_KEY=%s\n' \
#     "$(openssl rand -hex 24)" "$(openssl rand -hex 24)" "$(openssl rand -base64 32)" > .env)
#
# and then `docker compose up -d`. Keep a copy of .env: the database's secrets cannot be read without it.
name: postern

services:
  gateway:
    build: ..
    restart: unless-stopped
    # Attempts in flight get 40 seconds to finish.
    stop_grace_period: 45s
    ports:
      - 127.0.0.1:8420:8420
    environment:
      POSTERN_DATABASE_URL: postgres://postern:${POSTGRES_PASSWORD:?set it in .env}@database/postern
      POSTERN_ADMIN_KEY: ${POSTERN_ADMIN_KEY:?set it in .env}
      POSTERN_SECRET_KEY: ${POSTERN_SECRET_KEY:?set it in .env}
      # Each of these is passed only if .env or the shell sets it.
      POSTERN_OTHER_SECRET_KEY:
      POSTERN_PUBLIC_URL:
      POSTERN_MAX_CONNECTIONS:
      POSTERN_IDLE_TIMEOUT_SECONDS:
      POSTERN_ALLOW_DESTINATIONS:
      POSTERN_EGRESS_PROXY:
      # A path in the container: mount the file under `volumes`.
      POSTERN_EXTRA_CA_FILE:
      POSTERN_CLEANUP_INTERVAL_SECONDS:
      POSTERN_FAILING_ALERT_SECONDS:
      POSTERN_LEASE_SECONDS:
      POSTERN_LOG:
      POSTERN_LOG_FORMAT:
      POSTERN_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
      OTEL_EXPORTER_OTLP_HEADERS:
      OTEL_EXPORTER_OTLP_TRACES_HEADERS:
      OTEL_SERVICE_NAME:
      OTEL_RESOURCE_ATTRIBUTES:
      OTEL_TRACES_SAMPLER:
      OTEL_TRACES_SAMPLER_ARG:
      OTEL_TRACES_EXPORTER:
      OTEL_SDK_DISABLED:
    volumes:
      - gateway:/data
    depends_on:
      database:
        condition: service_healthy

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: postern
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: during its first start the server answers on its socket before it is ready.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postern]
      interval: 2s
      retries: 30

volumes:
  gateway:
  database:
