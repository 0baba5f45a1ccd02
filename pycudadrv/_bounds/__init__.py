"""Rewrites PTX so that each access is checked against the array that its pointer came from."""
