"""The same as `crayfish bench`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", *sys.argv[1:]]))
