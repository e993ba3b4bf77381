"""Arithmetic on time: schedules, misfires, durations, instants and zones. Nothing here uses Redis."""
