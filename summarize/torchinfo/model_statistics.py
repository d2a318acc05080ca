"""A Summary that also answers to torchinfo's names."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import nn

from summarize.api.result import Summary
from summarize.torchinfo.enums import ColumnSettings, Units
from summarize.torchinfo.layer_info import LayerInfo, bytes_of, layer_infos

COLUMNS = {
    ColumnSettings.INPUT_SIZE: "input",
    ColumnSettings.OUTPUT_SIZE: "output",
    ColumnSettings.NUM_PARAMS: "params",
    ColumnSettings.PARAMS_PERCENT: "params",
    ColumnSettings.KERNEL_SIZE: "settings",
    ColumnSettings.GROUPS: "settings",
    ColumnSettings.MULT_ADDS: "macs",
    ColumnSettings.TRAINABLE: "trainable",
}
_SCALES: dict[Units, int] = {
    unit: 1000**power for power, unit in enumerate(Units) if unit is not Units.AUTO
}


@dataclass
class FormattingOptions:
    """torchinfo's options for the table.

    Setting `max_depth`, `col_names` or `ascii_only` changes the output. The others have no effect.
    """

    max_depth: int | None = None
    col_names: tuple[ColumnSettings, ...] | None = None
    ascii_only: bool = False
    col_width: int = 25
    verbose: int = 1
    row_settings: frozenset[str] = frozenset()
    params_units: Units = Units.NONE
    macs_units: Units = Units.AUTO

    def as_options(self) -> dict[str, Any]:
        """`max_depth` and `col_names`, if they are set, as options for `Summary.render`."""
        options: dict[str, Any] = {}
        if self.max_depth is not None:
            options["depth"] = self.max_depth
        if self.col_names is not None:
            options["columns"] = [COLUMNS[ColumnSettings(name)] for name in self.col_names]
        return options


@dataclass(frozen=True, repr=False)
class ModelStatistics(Summary):
    """What `summary` returns. `input_size` has the sizes as they were given."""

    _ascii: bool = False
    input_size: Any = field(default=(), compare=False)
    _model: nn.Module | None = field(default=None, compare=False)

    @property
    def total_params(self) -> int:
        """The same as `params`."""
        return self.params

    @property
    def total_mult_adds(self) -> int:
        """The same as `macs`."""
        return self.macs or 0

    @property
    def total_param_bytes(self) -> int:
        """The same as `param_bytes`."""
        return self.param_bytes

    @property
    def total_output_bytes(self) -> int:
        """The same as `activation_bytes`."""
        return self.activation_bytes or 0

    @property
    def total_input(self) -> int:
        """The bytes of the inputs."""
        return sum(map(bytes_of, self.inputs)) if self.macs is not None else 0

    @cached_property
    def summary_list(self) -> list[LayerInfo]:
        """The calls of modules in order, or without an input the modules."""
        return layer_infos(self, self._model)

    @cached_property
    def formatting(self) -> FormattingOptions:
        """The options for the table, which can be changed before it is printed."""
        return FormattingOptions(self._options.depth, ascii_only=self._ascii)

    @staticmethod
    def to_megabytes(num: float) -> float:
        """Convert bytes to megabytes."""
        return num / _SCALES[Units.MEGABYTES]

    @staticmethod
    def float_to_megabytes(num: float) -> float:
        """The megabytes that so many float32 values take."""
        return ModelStatistics.to_megabytes(4 * num)

    @staticmethod
    def to_readable(num: float, units: Units = Units.AUTO) -> tuple[Units, float]:
        """Return a unit and the number in that unit. `AUTO` picks millions or a larger unit."""
        if units == Units.AUTO:
            large = (unit for unit in (Units.TERABYTES, Units.GIGABYTES) if num >= _SCALES[unit])
            units = next(large, Units.MEGABYTES)
        return units, num / _SCALES[units]

    @staticmethod
    def format_output_num(num: float, units: Units, is_bytes: bool = False) -> str:
        """What follows a label in torchinfo's totals, such as ` (M): 1.50`."""
        units, value = ModelStatistics.to_readable(num, units)
        unit = Units(units).value
        if is_bytes:
            unit += "B"
        number = f"{value:,.0f}" if value.is_integer() else f"{value:,.2f}"
        return f" ({unit}): {number}" if unit else f": {number}"

    def render(self, format: str = "table", **options: Any) -> str:
        """Return the summary as text. Options that are not given come from `formatting`."""
        return super().render(format, **self._formatted(options))

    def show(self, format: str | None = None, **options: Any) -> None:
        """Print the summary. Options that are not given come from `formatting`."""
        super().show(format, **self._formatted(options))

    def _formatted(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"ascii": self.formatting.ascii_only, **self.formatting.as_options(), **options}

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_model": None}
