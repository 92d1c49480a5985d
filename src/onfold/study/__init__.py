"""Whether attacked texts leave the manifold of natural ones, on the user's own model."""
