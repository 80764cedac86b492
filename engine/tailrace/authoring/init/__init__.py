"""`tailrace init`: a manifest from a sample of the data."""
