"""Tables by name, and what can be done to a table apart from reading and writing its rows."""
