"""The designs that ship with simstudy; installed as ``simstudy.conditions``."""
