"""One defense a file. Each registers itself with `onfold.defenses.base.DEFENSES`."""
