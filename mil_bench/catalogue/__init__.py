"""What ships with the suite: the named datasets and the built-in models. It loads neither."""
