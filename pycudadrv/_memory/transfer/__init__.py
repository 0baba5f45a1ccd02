"""Copies and fills. `requests` checks them, and the other modules trust it."""
