"""`python -m rollbook` runs the `rollbook` command."""

import os
import sys

from ._binary import find_binary

if __name__ == "__main__":
    os.execv(find_binary(), ["rollbook", *sys.argv[1:]])
