"""The entry point of the `stcli` command."""

import gc
import sys

from stcli.process import INTERRUPTED_EXIT_CODE, claim_process, install_signal_handlers


def run() -> int:
    """Run the command line as the owner of this process, and return the exit code."""
    claim_process()
    interrupted = install_signal_handlers()
    try:
        from stcli.cli.app import main

        code = main()
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_CODE
    if "torch" not in sys.modules:  # its extensions would report every uncollected object as a leak
        gc.freeze()  # skips the final collection, which is slow once TensorFlow is loaded
    return INTERRUPTED_EXIT_CODE if interrupted.is_set() else code  # a library may have wrapped the interrupt


if __name__ == "__main__":
    raise SystemExit(run())
