"""Device and host memory: where it comes from, views of it, copies, and other libraries'."""
