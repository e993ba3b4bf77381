"""Every management operation, once."""
