"""`python tools/data.py ...` is `crayfish data ...`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["data", *sys.argv[1:]]))
