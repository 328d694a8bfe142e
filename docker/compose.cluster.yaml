# An API, two worker containers, PostgreSQL and an S3 server. Only the API's port is published.
#   TOSAQ_API_KEYS=... POSTGRES_PASSWORD=... S3_SECRET=... \
#       docker compose -f docker/compose.cluster.yaml up
x-tosaq: &tosaq
  build: ..  # with no `image`, each service gets a tag of its own, and the builds do not collide
  init: true
  restart: unless-stopped
  stop_grace_period: 40s  # more than TOSAQ_DRAIN_SECONDS
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  depends_on:
    postgres: {condition: service_healthy}
    s3: {condition: service_healthy}

x-backend: &backend
  TOSAQ_DATABASE_URL: postgresql://tosaq@postgres/tosaq
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  TOSAQ_STORE_URL: s3://tosaq
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: tosaq
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET}

services:
  api:
    <<: *tosaq
    command: [serve, --workers, "0"]
    environment:
      <<: *backend
      TOSAQ_API_KEYS: ${TOSAQ_API_KEYS:?set TOSAQ_API_KEYS to one or more keys}
    ports: ["8000:8000"]

  worker:
    <<: *tosaq
    command: [worker, --workers, "2"]
    environment: *backend
    healthcheck: {disable: true}  # it has no port; the API's /readyz watches its heartbeat
    deploy: {replicas: 2}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: tosaq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tosaq]
      interval: 3s
      retries: 20
    volumes: ["postgres:/var/lib/postgresql/data"]

  s3:
    image: chrislusf/seaweedfs:4.18  # makes the bucket at the first write
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -ip.bind=0.0.0.0]
    environment:
      AWS_ACCESS_KEY_ID: tosaq
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      retries: 20
    volumes: ["s3:/data"]

volumes:
  postgres:
  s3:
