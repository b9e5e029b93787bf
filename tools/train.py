"""The same as `crayfish train`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
