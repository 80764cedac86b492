"""What logging in to the brokers takes: tokens, and the keys in Java's stores."""
