FROM python:3.11-slim
COPY requirements.lock /tmp/
RUN pip install --no-cache-dir --constraint /tmp/requirements.lock 'mlflow[auth]' boto3 psycopg2-binary
COPY mlflow/auth.ini mlflow/start.sh /etc/mlflow/
ENV MLFLOW_AUTH_CONFIG_PATH=/etc/mlflow/auth.ini MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
RUN useradd --create-home mlflow
USER mlflow
WORKDIR /home/mlflow
CMD ["sh", "/etc/mlflow/start.sh", "--host", "0.0.0.0", "--port", "5000"]
