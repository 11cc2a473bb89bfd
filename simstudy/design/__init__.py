"""What a study is: its grid, its functions and their wiring, streams and fingerprints."""
