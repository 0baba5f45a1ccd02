"""What a PTX, cubin or fatbin image holds, found without a device."""
