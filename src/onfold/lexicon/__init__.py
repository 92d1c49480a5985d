"""Word spans, synonyms and look-alike characters."""
