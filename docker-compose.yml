# Postgres, a server and an executor on one machine. `docker compose up` starts them and prints a sign-in link.
# docs/how-to/compose.md lists the settings that .env can have.
name: furrow

x-furrow: &furrow
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Running jobs finish first. An apply that is killed leaves its workspace held.
  stop_grace_period: 2h

services:
  secrets:
    <<: *furrow
    entrypoint: [sh, /usr/local/share/furrow/create-secrets]
    restart: "no"
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      FURROW_EXECUTOR_TOKEN: ${FURROW_EXECUTOR_TOKEN:-}
    network_mode: none
    volumes:
      - server-secrets:/var/lib/furrow-secrets/server
      - executor-secrets:/var/lib/furrow-secrets/executor

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: furrow
      POSTGRES_PASSWORD_FILE: /var/lib/furrow-secrets/server/postgres-password
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      # Over TCP, since the temporary server that creates the database answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=furrow]
      interval: 5s
      start_period: 1m
    shm_size: 256mb
    stop_grace_period: 2m
    networks: [database]
    volumes:
      - postgres:/var/lib/postgresql
      - server-secrets:/var/lib/furrow-secrets/server:ro

  server:
    <<: *furrow
    command: [serve]
    environment:
      FURROW_DATABASE_URL: postgres://furrow@postgres/furrow
      PGPASSFILE: /var/lib/furrow-secrets/server/pgpass
      FURROW_SHARED_EXECUTOR_TOKEN_FILE: /var/lib/furrow-secrets/server/shared-executor-token
      # Without one, the first start generates master.key in the volume `server`.
      FURROW_MASTER_KEY: ${FURROW_MASTER_KEY:-}
      FURROW_ADMIN_PASSWORD: ${FURROW_ADMIN_PASSWORD:-}
      FURROW_ADMIN_TOKEN: ${FURROW_ADMIN_TOKEN:-}
      FURROW_PUBLIC_URL: ${FURROW_PUBLIC_URL:-http://localhost:8080}
      # Jobs stay out of the container that holds the master key.
      FURROW_LOCAL_SLOTS: "0"
    ports:
      - ${FURROW_PUBLISH:-127.0.0.1:8080}:8080
    healthcheck:
      test: [CMD, curl, --fail, --silent, --show-error, --noproxy, "*", "http://127.0.0.1:8080/readyz"]
      interval: 5s
      start_period: 10m
    depends_on:
      postgres: { condition: service_healthy }
    networks: [default, database]
    volumes:
      - server:/var/lib/furrow
      - server-secrets:/var/lib/furrow-secrets/server:ro
      - server-tools:/var/cache/furrow
      - server-checkouts:/var/tmp

  executor:
    <<: *furrow
    command: [executor]
    environment:
      FURROW_ADDRESS: http://server:8080
      FURROW_TOKEN_FILE: /var/lib/furrow-secrets/executor/token
      FURROW_SLOTS: ${FURROW_SLOTS:-4}
    depends_on:
      server: { condition: service_healthy }
    volumes:
      - executor:/var/lib/furrow
      - executor-secrets:/var/lib/furrow-secrets/executor:ro
      - executor-tools:/var/cache/furrow
      # After a crash, a checkout may hold the only copy of a state.
      - executor-checkouts:/var/tmp

networks:
  # Jobs share the executor's network, so the database is on another.
  database: { internal: true }

volumes:
  postgres:
  server:
  server-secrets:
  server-tools:
  server-checkouts:
  executor:
  executor-secrets:
  executor-tools:
  executor-checkouts:
