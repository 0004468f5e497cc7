"""From a user's files to streams of training segments."""
