"""The same as `crayfish fit`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["fit", *sys.argv[1:]]))
