"""The same as `crayfish sweep`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
