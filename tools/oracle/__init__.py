"""Other implementations, which give the tests their expected values."""
