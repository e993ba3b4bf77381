"""keyspace-cron and other Redis schedulers, side by side: `python -m benchmarks --help`."""
