"""`python -m ckpt_lens` is `lens`. With --prefix or --cmake-dir alone, it prints where lens or its SDK is installed."""

import os
import signal
import sys

from ._errors import LensError
from ._installation import executable

FOLDERS = {"--prefix": ".", "--cmake-dir": "lib/cmake/lens"}


def main(arguments: list[str]) -> None:
    program = executable()
    if len(arguments) != 1 or arguments[0] not in FOLDERS:
        # Python ignores these, and the program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(program, [str(program), *arguments])
    folder = program.parent.parent / FOLDERS[arguments[0]]
    if not folder.is_dir():
        raise LensError(f"there is no {folder}. Install lens: a build folder does not have it.")
    print(folder)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (LensError, OSError) as error:
        print(f"lens: {error}", file=sys.stderr)
        sys.exit(2)
