"""When handles may be released, and what streams are doing. docs/architecture.md has the rules."""
