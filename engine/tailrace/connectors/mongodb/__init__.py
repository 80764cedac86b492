"""MongoDB as a keyed sink."""
