"""Find the value of a setting at which a measure meets a target."""
