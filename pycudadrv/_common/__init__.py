"""What the packages above the binding share. Like them, it uses the public API alone."""
