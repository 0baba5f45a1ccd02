"""When handles may be released, and what streams are doing. docs/architecture.md has the rules."""

# Shared tables are read through `list(table)` or `deque.copy()`. Unlike `tuple` and a plain loop,
# those take a snapshot that neither the garbage collector nor another thread can break into.
