"""The release number, written once."""

VERSION = "0.2.0"
