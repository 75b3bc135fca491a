"""Reference code for the sigcast wire format."""
