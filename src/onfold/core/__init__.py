"""Value types, settings, the name registry and errors."""
