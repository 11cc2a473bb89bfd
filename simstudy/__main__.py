"""`python -m simstudy` is the `simstudy` command."""

from simstudy.cli import program

raise SystemExit(program())
