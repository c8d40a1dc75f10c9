"""GeoTIFF files, whose bands are the features."""
