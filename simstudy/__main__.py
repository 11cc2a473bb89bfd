"""`python -m simstudy` is the `simstudy` command."""

from simstudy.cli import main

raise SystemExit(main())
