"""The replicas on disk, and the routes that lead readers to them."""
