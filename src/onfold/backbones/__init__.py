"""A Hugging Face model as an encoder and a head."""
