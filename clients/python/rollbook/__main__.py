"""`python -m rollbook` runs the `rollbook` command."""

import os
import subprocess
import sys

from ._binary import find_binary

if __name__ == "__main__":
    # On Windows `execv` starts a second process and ends this one at once, so the exit status would be lost.
    if os.name == "nt":
        sys.exit(subprocess.call([find_binary(), *sys.argv[1:]]))
    os.execv(find_binary(), ["rollbook", *sys.argv[1:]])
