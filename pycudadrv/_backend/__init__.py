"""The one door to a device: a protocol of ints, bytes and exceptions, and its CUDA adapter."""
