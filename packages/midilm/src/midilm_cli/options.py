"""Options that several of midilm's commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[str | None, Option(help="A folder, a Hub id or starter, which is the default.")]
File = Annotated[Path, Argument(help="A MIDI file.")]
Map = Annotated[list[str] | None, Option("--map", help='A track\'s instrument, as in "Kontakt 1=cello". Repeatable.')]
Prompt = Annotated[str, Option(help='The character of what is new, as in "sparse and dark".')]
Key = Annotated[str | None, Option(help="The key of what is new. Default: that of the notes around it.")]

Chords = Annotated[str | None, Option(help='Such as "Am F C G", "Am7 F | C/E G" or "ii7 V7 I". They repeat.')]
Grid = Annotated[str | None, Option(help="Notes start on this grid: 1/8, 1/16 or 1/8t, or as in drums=1/16.")]
Density = Annotated[str | None, Option(help="sparse, medium, dense or onsets a bar, or as in bass=sparse.")]
Ranges = Annotated[list[str] | None, Option("--range", help="Such as cello=C2-G3. Repeatable.")]
Takes = Annotated[int | None, Option(help="Write this many and rank them. The best gets the plain name.")]
Row = Annotated[int, Option(help="With --seed, write the take or list entry that has this row again.")]
Guidance = Annotated[float | None, Option(help="Higher follows the words more closely; 1 is off.")]

Roll = Annotated[Path | None, Option(help="Also draw the piano roll, to a .png or .svg file.")]
Stems = Annotated[Path | None, Option(help="Also write a MIDI file for each track, into this new folder.")]
