"""A guard over HTTP."""
