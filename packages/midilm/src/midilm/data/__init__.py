"""From a user's files to training examples."""
