"""The settings that control how columns are parsed and encoded."""

from dataclasses import dataclass, field
from typing import Literal

from gnnrun.ops.device import DeviceName

ColumnNames = str | list[str]


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """The ``dataset.*`` settings of the same names; see ``configs/dataset/tables.yaml``."""

    label: ColumnNames | None = None
    label_kind: Literal["auto", "class", "multilabel", "number"] = "auto"
    unlabelled: str | list[str] | None = None
    include: ColumnNames = field(default_factory=list)
    exclude: ColumnNames = field(default_factory=list)
    numeric: ColumnNames = field(default_factory=list)
    categorical: ColumnNames = field(default_factory=list)
    tags: ColumnNames = field(default_factory=list)
    text: ColumnNames = field(default_factory=list)
    text_model: str | None = None
    scale: bool = True
    decimal: Literal["auto", "point", "comma"] = "auto"
    date_order: Literal["auto", "day_first", "month_first"] = "auto"
    time_format: str = "auto"
    check_ranges: bool = True
    text_model_device: DeviceName = "cpu"  # not a setting: the run's ``device`` is supplied

    def get_list(self, setting: str) -> list[str]:
        """Return the value of ``setting`` as a list, which is empty for None."""
        value = getattr(self, setting)
        return [value] if isinstance(value, str) else list(value or ())
