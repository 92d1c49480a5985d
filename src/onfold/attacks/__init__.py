"""Attacks as recipes over shared parts, and the scheduler that runs them. An attack never calls the model."""
