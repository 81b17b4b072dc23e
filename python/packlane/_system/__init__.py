"""Files, child processes and the terminal."""
