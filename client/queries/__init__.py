"""Value queries over tables. They need no server, and no replica."""
