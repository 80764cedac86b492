"""Record batches from the brokers to Arrow columns, with no Python object for each message."""
