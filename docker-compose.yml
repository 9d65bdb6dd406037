# Postgres, a server and an executor on one machine. docs/deployment.md has the steps of the first start.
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
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: furrow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in .env, made with openssl rand -hex 32}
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

  server:
    <<: *furrow
    command: [serve]
    environment:
      FURROW_DATABASE_URL: postgres://furrow:${POSTGRES_PASSWORD:?put it in .env, made with openssl rand -hex 32}@postgres/furrow
      FURROW_MASTER_KEY: ${FURROW_MASTER_KEY:?put it in .env, made with openssl rand -base64 32, and keep a copy}
      FURROW_ADMIN_PASSWORD: ${FURROW_ADMIN_PASSWORD:?put it in .env, made with openssl rand -hex 16}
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
      - server-tools:/var/cache/furrow
      - server-checkouts:/var/tmp

  executor:
    <<: *furrow
    command: [executor]
    environment:
      FURROW_ADDRESS: http://server:8080
      # Compose cannot insist on it, because the server must run before there is one. The executor does.
      FURROW_EXECUTOR_TOKEN: ${FURROW_EXECUTOR_TOKEN:-}
      FURROW_SLOTS: ${FURROW_SLOTS:-4}
    depends_on:
      server: { condition: service_healthy }
    volumes:
      - executor:/var/lib/furrow
      - executor-tools:/var/cache/furrow
      # After a crash, a checkout may hold the only copy of a state.
      - executor-checkouts:/var/tmp

networks:
  # Jobs share the executor's network, so the database is on another.
  database: { internal: true }

volumes:
  postgres:
  server:
  server-tools:
  server-checkouts:
  executor:
  executor-tools:
  executor-checkouts:
