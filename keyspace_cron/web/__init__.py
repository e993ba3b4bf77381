"""The HTTP API and the dashboard: thin faces over the client."""
