"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Seed = Annotated[int | None, Option(help="Repeats a result.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: a CUDA GPU if there is one.")]
Dtype = Annotated[str | None, Option(help="float32, bfloat16 or float16. Default: bfloat16 where that is fast.")]
DtypeOrInt8 = Annotated[
    str | None,
    Option("--dtype", help="float32, bfloat16, float16 or int8. Default: bfloat16 where that is fast."),
]
Model = Annotated[str, Option(help="A folder, a Hub id or starter.")]
Force = Annotated[bool, Option("--force", help="Replace existing files.")]

Output = Annotated[str | None, Option("--output", "-o", help="The file, or a folder. Default: a fresh name.")]
Audio = Annotated[Path | None, Option(help="Also render it, to a .wav, .flac, .ogg or .mp3 file.")]
Soundfont = Annotated[Path | None, Option(help="An .sf2 file to sound it with. Default: a small General MIDI one.")]
Temperature = Annotated[float | None, Option(help="Higher is more adventurous.")]
TopP = Annotated[float | None, Option(help="Draw only from this share of the probability.")]

OutputFolder = Annotated[Path | None, Option("--output", "-o", help="A new folder. Default: a fresh name.")]
Preset = Annotated[str | None, Option(help="Start a new model: tiny, starter or paper.")]
BaseModel = Annotated[str | None, Option(help="Go on from a folder, a Hub id or starter. Default: starter.")]
Steps = Annotated[int | None, Option(help="Optimizer steps in all.")]
SaveEvery = Annotated[int | None, Option(help="Steps between checkpoints.")]
TimeLimit = Annotated[float | None, Option(help="Save and stop after this many minutes; 0 is no limit.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings.")]
Assignments = Annotated[list[str] | None, Option("--set", help="key=value, for any setting. Repeatable.")]
TrainingDtype = Annotated[str | None, Option(help="The precision of products; weights stay float32.")]

Port = Annotated[int | None, Option(help="The port on 127.0.0.1. Default: the usual one, or any that is free.")]
Browser = Annotated[bool, Option(help="Open the page in a browser.")]
