"""What an executor does with its share of a batch. Nothing here knows of Ray."""
