"""Suites of attacks, their records and their statistics."""
