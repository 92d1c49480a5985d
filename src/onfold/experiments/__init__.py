"""A grid of models, data, defenses, attacks and seeds, run into a table."""
