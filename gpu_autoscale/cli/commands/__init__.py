"""One module per command. Each imports its heavy parts when it runs, so that --help is quick."""
