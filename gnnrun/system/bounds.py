"""Annotations for settings. A constructor's annotations are the schema of its config."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Slope = Annotated[float, Field(ge=0, le=1)]  # of LeakyReLU


@dataclass(frozen=True)
class Auto:
    """Marks a setting that accepts ``auto``, as in ``Annotated[Count, Auto(2)]``.

    The setting takes ``fixed_value`` unless a ``resolve_auto_settings`` hook returns another.
    """

    fixed_value: Any
