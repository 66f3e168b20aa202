"""Class selection, image caching, batch construction and loading."""
