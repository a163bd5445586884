"""Pictures to detections: model folders, tiling and back ends."""
