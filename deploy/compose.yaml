# Two replicas on PostgreSQL behind nginx, on 127.0.0.1:8080. Start them in this folder:
#
#   export LONGTASK_UPSTREAM=https://example.cloud.databricks.com POSTGRES_PASSWORD=choose-one
#   docker compose up --build --detach
#
# Update one at a time. Reload nginx each time, because it looks up addresses only when it loads.
#
#   for replica in proxy-a proxy-b; do
#     docker compose up --build --detach --no-deps --wait $replica
#     docker compose exec nginx nginx -s reload
#   done
name: longtask

x-proxy: &proxy
  build: ..
  restart: unless-stopped
  environment:
    LONGTASK_UPSTREAM: ${LONGTASK_UPSTREAM:?set it to the workspace's address}
    LONGTASK_STORE: postgresql://longtask@postgres/longtask
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
  # It exits when its turns have ended or moved, and a turn may run for max_duration.
  stop_grace_period: 12h5m
  depends_on:
    postgres:
      condition: service_healthy

services:
  proxy-a: *proxy
  proxy-b: *proxy

  nginx:
    image: nginx:stable
    restart: unless-stopped
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      - proxy-a
      - proxy-b

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: longtask
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: during its first set-up the server answers on its socket, and then restarts.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, longtask]
      interval: 2s
      retries: 30

volumes:
  store:
