"""The enums that programs written for torchinfo import, with the members that it has."""

from enum import Enum, IntEnum


class Mode(str, Enum):
    """The values of the `mode` argument."""

    EVAL, TRAIN, SAME = "eval", "train", "same"


class ColumnSettings(str, Enum):
    """The entries of the `col_names` argument."""

    INPUT_SIZE, OUTPUT_SIZE = "input_size", "output_size"
    NUM_PARAMS, PARAMS_PERCENT, TRAINABLE = "num_params", "params_percent", "trainable"
    KERNEL_SIZE, GROUPS, MULT_ADDS = "kernel_size", "groups", "mult_adds"


class RowSettings(str, Enum):
    """The entries of the `row_settings` argument."""

    ASCII_ONLY, HIDE_RECURSIVE_LAYERS = "ascii_only", "hide_recursive_layers"
    DEPTH, VAR_NAMES = "depth", "var_names"


class Units(str, Enum):
    """Powers of 1000, of bytes or of anything else."""

    NONE, KILOBYTES, MEGABYTES, GIGABYTES, TERABYTES = "", "K", "M", "G", "T"
    AUTO = "auto"


class Verbosity(IntEnum):
    """The values of the `verbose` argument."""

    QUIET = 0
    DEFAULT = 1
    VERBOSE = 2
