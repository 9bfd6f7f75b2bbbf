"""Array API helpers that hold no policy. They import nothing else of xpkmeans."""
