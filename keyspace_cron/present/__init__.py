"""Wording and JSON forms that the command line, the API and the dashboard share."""
