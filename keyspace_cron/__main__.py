"""`python -m keyspace_cron` is the `keyspace-cron` command."""

from keyspace_cron.cli import main

if __name__ == "__main__":
    main()
