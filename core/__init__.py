"""What every other part shares: the native core, the home folder, and the words for users."""
