"""The target that makes an HTTP request."""
