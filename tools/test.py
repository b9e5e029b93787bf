"""The same as `crayfish test`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
