"""A running scheduler and its services."""
