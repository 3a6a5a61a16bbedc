"""`python -m acl_guard` is the `acl-guard` command."""

import sys

from acl_guard.cli import main

sys.exit(main())
