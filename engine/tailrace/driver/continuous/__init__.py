"""Continuous mode on the driver."""
