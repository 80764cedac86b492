"""The batch loop and its decisions, as plain objects that run without Ray."""
