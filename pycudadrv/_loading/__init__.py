"""A module on a device: its parts, their handles, and which of them holds a name."""
