# A whole fleet on one machine: PostgreSQL, S3, two brokers and render workers. See docs/deployment.md.
# The default passwords are for trying it out, which is why every port is published on loopback only.
name: semel

x-semel: &semel
  build: .
  init: true

x-broker: &broker
  <<: *semel
  command: [serve, --http, "0.0.0.0:6790", --keep-completed, 1d]
  environment:
    SEMEL_DB: postgres://semel@postgres:5432/semel
    PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:-try-semel}
    SEMEL_TOKEN: &token ${SEMEL_TOKEN:-try-semel}
  networks:
    default:
      # The name resolves to both brokers, so a client that loses one reconnects to the other.
      aliases: [broker]
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/6789"]
    interval: 5s
  restart: unless-stopped

x-documents: &documents
  <<: *semel
  environment:
    SEMEL_BROKER: broker:6789
    SEMEL_TOKEN: *token
    SEMEL_STATE: postgres://semel@postgres:5432/semel
    PGPASSWORD: *postgres-password
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: &s3-user semel
    AWS_SECRET_ACCESS_KEY: &s3-password ${S3_PASSWORD:-try-semel}
  volumes: ["${TEMPLATES:-./crates/semel/example}:/templates:ro"]
  depends_on:
    broker-1: {condition: service_healthy}
    broker-2: {condition: service_healthy}
    s3: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: semel
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, semel]
      interval: 2s
      retries: 30
    restart: unless-stopped

  s3:
    # MinIO's own image has left Docker Hub. This is conda-forge's build, which the tests run against.
    build:
      dockerfile_inline: |
        FROM condaforge/miniforge3
        RUN conda install --yes minio-server && conda clean --all --yes
    command: [sh, -c, "mkdir -p /data/documents && exec minio server --quiet --address :9000 /data"]
    environment:
      MINIO_ROOT_USER: *s3-user
      MINIO_ROOT_PASSWORD: *s3-password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9000"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  broker-1:
    <<: *broker
    ports: ["127.0.0.1:6789:6789", "127.0.0.1:6790:6790"]

  broker-2:
    <<: *broker
    ports: ["127.0.0.1:6791:6789", "127.0.0.1:6792:6790"]

  worker:
    <<: *documents
    command: [render-worker, --templates, /templates, --out, "${OUT:-s3://documents/invoices}"]
    deploy: {replicas: 2}
    # Long enough to finish a document that takes the whole of its time limit.
    stop_grace_period: 70s
    restart: unless-stopped

  # The command line, with the fleet's addresses: `docker compose run --rm semel verify s3://documents/invoices`.
  semel:
    <<: *documents
    profiles: [command-line]
    working_dir: /templates
    command: [--help]

volumes:
  postgres:
  s3:
