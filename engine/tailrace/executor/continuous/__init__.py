"""Continuous mode on an executor."""
