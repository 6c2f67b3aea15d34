"""`python -m lower`."""

import sys

from lower.cli import main

if __name__ == "__main__":
    sys.exit(main())
