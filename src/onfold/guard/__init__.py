"""A backbone with its defenses, and its saved form."""
