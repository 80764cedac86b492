"""The compiled graph, and the messages between the driver and the executors."""
