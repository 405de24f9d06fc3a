"""The bundle, and its runs, versions and aliases in MLflow."""
