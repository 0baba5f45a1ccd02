"""The strict checks. docs/architecture.md says how they fit together."""
