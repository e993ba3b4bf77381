"""The only code that speaks Redis. `lua/` has one transition a file."""
