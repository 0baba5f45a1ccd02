"""The strict checks, which observe. docs/simulator-design.md says how they fit together."""
