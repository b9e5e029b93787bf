"""The same as `crayfish info`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["info", *sys.argv[1:]]))
