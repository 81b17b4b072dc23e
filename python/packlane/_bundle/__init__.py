"""Writing, checking and caching bundles."""
