"""The same as `crayfish marker`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["marker", *sys.argv[1:]]))
