"""The replicas on disk, and the routes by which readers find them."""
