"""What a device holds: regions in their windows of addresses, modules, texels and tiles."""
