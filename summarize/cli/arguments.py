"""The command's arguments. This imports nothing heavy, so `--help` is instant."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from summarize import __version__
from summarize.cli.values import (
    checked,
    parse_assignment,
    parse_budget,
    parse_column,
    parse_size,
    parse_whole_number,
)
from summarize.cli.variants import Once, variants
from summarize.records.units import parse_bytes, parse_count

_USAGE = """\
summarize TARGET [-i SIZE]... [options]
       summarize check TARGET [-i SIZE]... [--causal] [--ignore NAME]...
       summarize annotate TARGET [-i SIZE]... [--check | --diff | --remove]
       summarize diff A B [-i SIZE]... [options]
       summarize diff --base REV TARGET [-i SIZE]... [options]
       summarize compare TARGET... [-i SIZE]... [options]"""
_TARGETS = """\
Show a PyTorch model's layers, dataflow, shapes, parameters, MACs and memory.

targets:
  package.module:name, path/file.py:name   a module, a class or a function that makes one
  timm:resnet50, timm:hf-hub:OWNER/NAME    a timm model
  hf:openai-community/gpt2, or a folder    a model of transformers, diffusers or peft,
                                           from its configuration alone; add @REVISION for one
  model.json                               a saved summary
  model.safetensors, last.pt, last.pt:ema  weights or a part of them, as a tree
  model.safetensors.index.json             all the shards that it lists
  a distributed checkpoint's folder        its weights, from its metadata
"""
_EXAMPLES = """\
examples:
  summarize torchvision.models:resnet50 -i 1x3x224x224
  summarize net.py:Net --arg width=64 -i x=1x128:int64 -i mask=1x128:bool -f graph
  summarize hf:openai-community/gpt2 -i BxT --axis T=512 -o gpt2.html
  summarize timm:resnet50 -i 64x3x224x224 --train --gpu "RTX 4090" --fit
  summarize hf:Qwen/Qwen2.5-7B -i 4x2048 --train --gpu L4 --lora 16 --quantize nf4
  summarize net.py:Net -i 1x3x32x32 --update README.md --check
  summarize check net.py:Net -i 2x128:int64 --causal
  summarize annotate net.py:Net -i BxT:int64 --diff
  summarize diff --base main net.py:Net -i 1x3x32x32 --max-params 25M
  summarize compare timm:resnet50 timm:convnext_tiny --columns params,flops -o models.tex
"""

VIEW_OPTIONS = ("depth", "fold", "focus", "columns", "bookkeeping")
DRAWING_OPTIONS = ("direction", "dpi", "graph", "source", "title")
_BUDGETS = ("max_params", "max_macs", "max_memory")
STEP_OPTIONS = (
    "optimizer loss autocast device decode gpu gpus shard accumulate checkpointing".split()
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"summarize: {message}\nTry `{self.prog} --help`.\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    verb = argv[0] if argv and argv[0] in ("annotate", "check", "diff", "compare") else None
    parser = _Parser(
        prog=f"summarize {verb}" if verb else "summarize",
        usage=_USAGE,
        description=_TARGETS,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("targets", nargs="+", metavar="TARGET", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"summarize {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")

    add = parser.add_argument_group("the model").add_argument
    once = Once if verb else "store"
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        type=parse_size,
        metavar="SIZE",
        help="1x3x224x224, BxT or mask=1x128:bool; once for each input",
    )
    add(
        "--axis",
        action="append",
        default=[],
        type=parse_assignment,
        metavar="NAME=SIZE",
        help="an example size for a named axis",
    )
    add(
        "--arg",
        action="append",
        default=[],
        type=parse_assignment,
        metavar="KEY=VALUE",
        help="an argument for the class or function; repeat a key for compare or diff",
    )
    add(
        "--mode",
        action=once,
        choices=("same", "train", "eval"),
        help="eval by default, for a model that the command builds",
    )
    add(
        "--time",
        nargs="?",
        const=True,
        type=float,
        metavar="SECONDS",
        help="run it for real and time each layer, for 3 seconds by default",
    )
    add("--tracer", choices=("auto", "fx", "hooks"), default="auto")
    add(
        "--lora",
        action=once,
        type=parse_whole_number,
        metavar="RANK",
        help="add peft's adapters, freeze the rest",
    )
    add(
        "--quantize",
        action=once,
        choices=("nf4", "int8"),
        help="as bitsandbytes stores linear layers",
    )
    add("--base", metavar="REV", help="for diff: the target at this git revision is the first")
    add("--trust", action="store_true", help="open a file that can run code as it loads")

    add = parser.add_argument_group("the view").add_argument
    add(
        "-d", "--depth", type=int, metavar="N", help="levels to open; by default what fits a screen"
    )
    add("--focus", metavar="PATH", help="show one module, such as layer3.0")
    add("--fold", action=argparse.BooleanOptionalAction, help="show repeated blocks once")
    add(
        "--columns",
        metavar="A,B",
        help="such as output,params,settings; for compare, such as params,flops,peak",
    )
    add(
        "--extra",
        action="append",
        type=parse_column,
        metavar="TITLE=A,B",
        help="for compare: a column of your own, with a value for each row",
    )
    add("--bookkeeping", action="store_const", const=True, help="show views, casts and masks too")

    add = parser.add_argument_group("the output").add_argument
    add(
        "-f",
        "--format",
        help=(
            "table, tree, graph, edges, source, markdown, mermaid, dot, svg, volumes, html, latex, "
            "csv, json"
        ),
    )
    add("-o", "--output", metavar="FILE", help="write a file, in the format of its suffix")
    add("--width", type=int, metavar="N")
    add("--ascii", action="store_true")
    add("--direction", choices=("TB", "LR"), help="for diagrams")
    add("--title", metavar="TEXT", help="for diagrams; '' leaves it out")
    add("--graph", action="store_const", const=True, help="for markdown: add a Mermaid chart")
    add("--source", action="store_const", const=True, help="for markdown, html, json: add the code")
    add("--dpi", type=float, help="for .png")
    add("--update", metavar="README", help="rewrite the block between <!-- summarize --> markers")
    add("--name", "--block", help="the block of <!-- summarize: NAME -->")
    add("--check", action="store_true", help="for --update, annotate: only exit with 1 if stale")
    add("--diff", action="store_const", const=True, help="for annotate: only show the changes")
    add("--remove", action="store_const", const=True, help="for annotate: take the comments out")

    add = parser.add_argument_group("checks, which exit with 1").add_argument
    add(
        "--causal",
        action=argparse.BooleanOptionalAction,
        help="for check: no output may depend on later positions",
    )
    add(
        "--ignore",
        action="append",
        metavar="NAME",
        help="for check: a kind of finding, or a module's path",
    )
    add("--max-params", type=checked(parse_count), metavar="N", help="such as 25M")
    add("--max-macs", type=checked(parse_count), metavar="N", help="such as 4G")
    add("--max-memory", type=checked(parse_bytes), metavar="SIZE", help="the peak, such as 2GiB")

    add = parser.add_argument_group("memory").add_argument
    add("--train", action="store_true", help="report the memory of a training step")
    add(
        "--fit",
        nargs="?",
        const=True,
        type=parse_budget,
        metavar="BUDGET",
        help="print the largest batch for --gpu, or for a budget such as 24GiB",
    )
    add(
        "--gpu",
        metavar="NAME",
        help="a card such as A100-80GB, or a size; exit 1 if --train does not fit",
    )
    add("--gpus", type=parse_whole_number, metavar="N", help="the figures are then one rank's")
    add("--shard", choices=("ddp", "fsdp"), help="ddp by default")
    add("--accumulate", type=parse_whole_number, metavar="N", help="batches for each update")
    add("--layers", action="store_const", const=True, help="show what each layer saves instead")
    add("--checkpointing", action="store_const", const=True, help="recompute instead of saving")
    add("--optimizer", help="such as adamw, sgd or adamw8bit; none for inference")
    add("--loss", help="cross_entropy, nll, bce, mse, l1 or mean; by default the model's own")
    add("--decode", action="store_const", const=True, help="a step of generation, cache full")
    add("--vary", metavar="AXIS", help="with --fit: the axis to vary, by number or name")
    add("--autocast", choices=("bfloat16", "float16"))
    add("--device", choices=("cpu", "cuda"))

    # argparse would take the size -1x3x8 for an option.
    words = [re.sub(r"^-1(?=[x×,])", "None", word) for word in argv]
    if verb:
        del words[0]
    arguments = parser.parse_intermixed_args(words, argparse.Namespace(verb=verb))
    _refuse_options_without_effect(parser, arguments)
    return arguments


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of the named options, without those that the user left out."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def is_inference(arguments: argparse.Namespace) -> bool:
    """Whether --train or --fit is to measure a step that has no backward pass."""
    return bool(arguments.decode) or (arguments.optimizer or "").lower() == "none"


def _refuse_options_without_effect(parser: _Parser, arguments: argparse.Namespace) -> None:
    def flags(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in given(arguments, *names)]

    verb, count = arguments.verb, len(arguments.targets)
    try:
        is_varied = len(variants(arguments)) > 1
    except ValueError as error:
        parser.error(str(error))
    if arguments.base is not None and verb != "diff":
        parser.error("--base goes with diff")
    if verb == "diff" and count != (1 if arguments.base else 2) and not (is_varied and count == 1):
        parser.error("diff takes two targets, or one with --base REV or with an --arg given twice")
    if verb != "check" and (options := flags("causal", "ignore")):
        parser.error(f"{options[0]} goes with check")
    if verb != "annotate" and (options := flags("diff", "remove")):
        parser.error(f"{options[0]} goes with annotate")
    if verb == "annotate" and (options := flags("format", "output", "update", *_BUDGETS)):
        parser.error(f"{options[0]} does not go with annotate")
    if verb == "check" and (options := flags("mode", *_BUDGETS)):
        parser.error(f"{options[0]} does not go with check")
    if verb not in ("diff", "compare") and count > 1:
        parser.error("give one target; for several, write `summarize compare` or `summarize diff`")
    for_memory = arguments.train or arguments.fit
    if not for_memory and (options := flags(*STEP_OPTIONS)):
        parser.error(f"{options[0]} goes with --train or --fit")
    if arguments.time and (for_memory or verb in ("annotate", "check")):
        parser.error(f"--time does not go with {verb or '--train or --fit'}")
    if arguments.layers and not arguments.train:
        parser.error("--layers goes with --train")
    if arguments.train and (options := flags("max_params", "max_macs")):
        parser.error(f"{options[0]} does not go with --train")
    budgets = flags(*_BUDGETS)
    if arguments.fit and not arguments.train and budgets:
        parser.error(f"{budgets[0]} does not go with --fit")
    if arguments.decode and (arguments.optimizer or "none").lower() != "none":
        parser.error("--decode is for generation, so it takes no --optimizer")
    has_budget, has_gpu = isinstance(arguments.fit, str), arguments.gpu is not None
    if arguments.fit and has_budget == has_gpu:
        parser.error("--fit takes either a budget, as in --fit 24GiB, or --gpu")
    if arguments.vary and not arguments.fit:
        parser.error("--vary goes with --fit")
    if verb != "compare" and arguments.extra:
        parser.error("--extra goes with compare")
    if arguments.extra and len(dict(arguments.extra)) < len(arguments.extra):
        parser.error("give each --extra its own title")
    options = flags(*VIEW_OPTIONS, *DRAWING_OPTIONS)
    if verb == "compare" and arguments.columns is not None:
        options.remove("--columns")
    if options and (verb or (for_memory and not arguments.layers)):
        parser.error(f"{options[0]} is for a summary, not for {verb or '--train or --fit'}")
    if ((arguments.check and verb != "annotate") or arguments.name) and not arguments.update:
        parser.error("--check and --name go with --update README.md")
    if arguments.update and arguments.output:
        parser.error("give --update or --output, not both")
    if verb and for_memory:
        parser.error(f"--train and --fit do not go with {verb}")
    if arguments.fit and not arguments.train and (arguments.update or arguments.output):
        parser.error("--fit prints one number; add --train for a report to write")
