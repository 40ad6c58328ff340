"""Hash-consed bit-vector and float terms: the one language in which meanings are written."""
