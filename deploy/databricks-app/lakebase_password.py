"""Prints a Lakebase password for the app's service principal. It is good for signing in for an hour."""

import os

from databricks.sdk import WorkspaceClient

print(WorkspaceClient().postgres.generate_database_credential(os.environ["LAKEBASE_ENDPOINT"]).token)
