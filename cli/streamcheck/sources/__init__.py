"""Opens what a user names: a recording, a saved stream, standard input or a sample."""
