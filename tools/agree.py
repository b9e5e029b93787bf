"""The same as `crayfish agree`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["agree", *sys.argv[1:]]))
