"""Cron for microservices, on the Redis they already run."""
