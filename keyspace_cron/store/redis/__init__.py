"""Connections to Redis, and what its server is like. Nothing here knows about jobs."""
