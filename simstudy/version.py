"""The release number, written once."""

VERSION = "0.1.0"
