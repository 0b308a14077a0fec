"""``python -m bootfit``."""

from bootfit.command import main

raise SystemExit(main())
