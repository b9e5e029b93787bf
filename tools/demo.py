"""The same as `crayfish demo`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["demo", *sys.argv[1:]]))
