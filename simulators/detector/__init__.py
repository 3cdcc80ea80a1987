"""What a detector sees, and its calibration."""
