"""The target that calls a Python function."""
