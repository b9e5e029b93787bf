"""The same as `crayfish measure`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["measure", *sys.argv[1:]]))
