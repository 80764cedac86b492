"""Producing messages from Arrow columns."""
