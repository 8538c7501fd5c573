import gc
import sys

from gnnrun.cli import main


def command() -> None:
    """Run the command line: the entry point of ``gnnrun`` and ``python -m gnnrun``."""
    # Torch and Numba create many objects that live until exit. Scanning them for cycles, during
    # the imports and again at exit, would take a third of a short command's time.
    threshold0, threshold1, _ = gc.get_threshold()
    gc.set_threshold(threshold0, threshold1, 200)
    code = main()
    if "triton" not in sys.modules:  # it would report its frozen objects as leaks
        gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    command()
