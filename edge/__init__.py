"""Everything that runs on the device. Never imports `train`, `export` or torch."""
