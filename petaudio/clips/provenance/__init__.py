"""What decided each row's audio, and following what has changed when converted rows are converted again."""
