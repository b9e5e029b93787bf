"""The same as `crayfish label`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["label", *sys.argv[1:]]))
