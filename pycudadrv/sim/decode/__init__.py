"""Turns PTX into blocks of operations."""
