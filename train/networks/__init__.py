"""One set of blocks, composed into named presets."""
