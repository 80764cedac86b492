"""Models that learn from a stream, by MLlib's rules, and are kept in the checkpoint."""
