"""The location of the YAML files, and the choices of each config group."""

from pathlib import Path

from gnnrun.errors import ConfigError

_PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package when it is installed from a wheel, and beside it in a checkout.
CONFIG_DIR = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)

COMPONENTS = ("model", "dataset", "task", "loader")  # each names a `_target_`
GROUPS = (*COMPONENTS, "recipe", "trainer", "wandb", "sweep")

GRID_HINT = "To try several values, add -m."


def list_choices(group: str, user_dir: str | Path | None = None) -> list[str]:
    """Return the names of the files of ``group``, built in or in ``user_dir``."""
    roots = CONFIG_DIR, Path(user_dir or CONFIG_DIR)
    return sorted({path.stem for root in roots for path in (root / group).glob("*.yaml")})


def check_user_dir(directory: Path) -> None:
    """Raise `ConfigError` if a file in ``directory`` would be shadowed by a built-in one."""
    if not directory.is_dir():
        raise ConfigError(f"--config-dir {directory} is not a directory.")
    if directory.resolve() == CONFIG_DIR:
        return
    for builtin in CONFIG_DIR.rglob("*.yaml"):
        if (path := directory / builtin.relative_to(CONFIG_DIR)).exists():
            raise ConfigError(
                f"{path} has a built-in file's name and would be ignored.", "Rename it."
            )
