"""The same as `crayfish heatmap`."""

import sys

from crayfish_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["heatmap", *sys.argv[1:]]))
