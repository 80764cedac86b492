"""What statements and DataFrame calls do to named tables."""
