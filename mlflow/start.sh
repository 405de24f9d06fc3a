#!/bin/sh
# The tracking server. PGHOST, PGPORT and PGPASSWORD lead to the database, and AWS's variables to S3.
# Artifacts pass through the server, so clients need no access to its bucket. Its background jobs,
# which are for judging language models, would each hold a process.
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
# Or else MLflow's assistant would let any user who is on this machine run commands on it.
export MLFLOW_ENABLE_ASSISTANT_SANDBOX=true
exec mlflow server --app-name basic-auth \
    --backend-store-uri postgresql+psycopg2://mlflow@/postgres \
    --artifacts-destination "${ARTIFACTS:-s3://mlflow}" "$@"
