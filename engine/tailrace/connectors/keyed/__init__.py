"""What the sinks share that write rows by key, to a store with no transaction for a whole batch."""
