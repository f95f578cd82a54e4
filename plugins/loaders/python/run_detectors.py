"""Installed as the `__main__` of the folder with lens's copy of ckpt_lens.

Python runs a folder with that folder first on its path, and without the working folder, which may be a checkpoint's.
"""

import sys

if __name__ == "__main__":
    from ckpt_lens._runner import main

    main(sys.argv[1:])
