"""The public views: encoding them as GeoJSON, publishing them to Redis, and reading them."""
