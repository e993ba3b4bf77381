"""What a node is started with: decorators, sources and job files."""
