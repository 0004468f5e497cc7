"""The options that shape a model's memory."""

from typing import Annotated

from typer import Option

Memory = Annotated[str | None, Option(help="The most that the model's memory may take, such as 2GB or 200MB.")]
Schedule = Annotated[
    str | None, Option(help="two-scale, reverse, uniform, full, binary, perceiver, or a list such as 4096,7x512.")
]
Budget = Annotated[int | None, Option(help="The tokens that a schedule shares out. Default: the model's.")]
LongHorizon = Annotated[int | None, Option(help="A long layer's tokens. Default: the model's longest horizon.")]
LongLayers = Annotated[int | None, Option(help="How many layers of a schedule are long.")]
Placement = Annotated[str | None, Option(help="Where the long layers stand: row, even or random.")]
CachedShare = Annotated[float | None, Option(help="Selective caching: the share of tokens that long layers keep.")]
LongFp32 = Annotated[bool | None, Option("--long-fp32", help="Keep the long layers in float32, whatever --dtype is.")]
