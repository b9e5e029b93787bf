"""The same as `crayfish predict`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
