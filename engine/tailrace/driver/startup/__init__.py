"""What is checked and settled before a query's first batch."""
