"""The same as `crayfish report`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
