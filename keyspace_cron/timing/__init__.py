"""When things happen: cron, intervals, the sun, misfires and backoff. No I/O."""
