"""`python -m bhpop`."""

from bhpop.cli import main

raise SystemExit(main())
