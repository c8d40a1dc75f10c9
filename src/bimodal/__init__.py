"""k-means for data too large for memory."""
