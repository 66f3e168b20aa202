"""Frame readers for bags, videos and image directories."""
