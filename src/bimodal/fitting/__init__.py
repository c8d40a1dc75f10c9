"""What each algorithm does, in order."""
