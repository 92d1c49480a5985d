"""Tables, label maps and sampling."""
