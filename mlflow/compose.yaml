# MLflow with logins, on PostgreSQL and an S3 bucket of yours:
#
#     docker compose -f mlflow/compose.yaml up -d
#
# Put the variables in mlflow/.env. No password has a default: `openssl rand -hex 24` makes one.
# The port is on loopback. For other machines, put a proxy with TLS in front, and add its name to
# MLFLOW_SERVER_ALLOWED_HOSTS.
name: clinray-mlflow
services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in mlflow/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow]
      interval: 5s
      retries: 20
  mlflow:
    build: {context: .., dockerfile: mlflow/Dockerfile}
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    ports:
      - 127.0.0.1:5000:5000
    environment:
      PGHOST: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in mlflow/.env}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?set it in mlflow/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?set it in mlflow/.env}
      ARTIFACTS: ${ARTIFACTS:?set it to an s3 path in mlflow/.env}
      # These are passed on only if they are set.
      MLFLOW_SERVER_ALLOWED_HOSTS:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
volumes:
  database:
