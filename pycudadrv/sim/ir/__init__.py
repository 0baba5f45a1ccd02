"""A kernel as data: registers, operations, blocks and what is live in them."""
