"""The brokers through kafka-python, for fetching and producing whole record batches."""
