"""Calling a function, and calling a webhook."""
