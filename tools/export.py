"""The same as `crayfish export`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
