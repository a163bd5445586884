"""`edge-train distil`: from a site's unlabelled footage to a calibrated model for real time."""
