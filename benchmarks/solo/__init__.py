"""The workloads that time keyspace-cron alone, and the tools that they share."""
