"""The same as `crayfish stream`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["stream", *sys.argv[1:]]))
