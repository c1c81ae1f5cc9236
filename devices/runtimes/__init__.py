"""What the devices that wrap another runtime share, so that each only lists its own facts."""
