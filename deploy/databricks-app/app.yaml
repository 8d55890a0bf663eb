command: ["longtask-proxy", "serve", "--config", "longtask.toml", "--host", "0.0.0.0", "--port", "$DATABRICKS_APP_PORT"]
env:
  # The key of the app's Lakebase resource. Attaching it also sets PGHOST, PGUSER and PGDATABASE.
  - name: LAKEBASE_ENDPOINT
    valueFrom: postgres
