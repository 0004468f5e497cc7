"""`load`, and what a loaded model does: write songs, and continue, accompany and rewrite any."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, overload

import torch

from midilm import editing
from midilm.composing.accents import accented_tracks, with_accents, without_accents
from midilm.composing.bars_writer import BarsWriter
from midilm.composing.filling import Filler
from midilm.composing.forming import write_form
from midilm.composing.loudness import at_loudness
from midilm.composing.passes import Job, run_jobs, write_piece
from midilm.composing.ranking import ranked
from midilm.composing.remi_writer import RemiWriter
from midilm.files.document import Document
from midilm.files.naming import TrackMap
from midilm.model.loading import LOADER, Pair
from midilm.model.modeling import MidiLMForConditionalGeneration
from midilm.model.processing import MidiLMProcessor
from midilm.provenance import check_row, describe_environment, record_options
from midilm.song import Song, Source, read
from midilm.text.controls import Controls, read_controls, read_edit_controls
from midilm.text.forms import Form, GivenForm, read_form
from midilm.text.prompt_lists import merge_row_controls
from midilm.text.sections import Section, plan_sections
from midilm.text.textures import ByInstrument, Texture
from moe_core import InputError
from moe_core.decoding import Sampler
from moe_core.decoding.sampling import check_sampling, choose_seed
from moe_core.devices import choose_device, choose_precision
from moe_core.files import PathLike

BATCH_SIZE = 8
MAX_TAKES = 16

# The paper's format gets the paper's plain sampling.
PLAIN_SAMPLING: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "guidance": 1.0}
_SAMPLING = {"bars": {"temperature": 1.0, "top_p": 0.99, "guidance": 2.0}, "remi+": PLAIN_SAMPLING}
_WRITERS: dict[str, type[BarsWriter | RemiWriter]] = {"bars": BarsWriter, "remi+": RemiWriter}


@dataclass(frozen=True)
class _Sampling:
    seed: int
    temperature: float
    top_p: float
    guidance: float
    drafts: bool

    def create_sampler(self, row: int) -> Sampler:
        return Sampler(self.seed, row, self.temperature, self.top_p)


@dataclass(frozen=True)
class _PlannedSong:
    """One validated prompt. `rows` has the sampler row of each take, and `options` the keywords that were given."""

    prompt: str
    controls: Controls
    generate_take: Callable[[Sampler], Job[Song]]
    rows: range
    options: dict[str, Any]


def count_takes(takes: int | None) -> int:
    if takes is not None and not (isinstance(takes, Integral) and 1 <= takes <= MAX_TAKES):
        raise InputError(f"The number of takes is from 1 to {MAX_TAKES}, not {takes!r}.")
    return takes or 1


@dataclass(frozen=True)
class Composer:
    """A model and its processor, both plain Hugging Face objects.

    Every method takes `seed`, `temperature`, `top_p` and `guidance`, which above 1 follows the prompt's words more
    closely. `drafts=False` reads one token at a time, which changes only the speed.
    With `takes`, a method gives a list of that many songs in place of one, the best first. Each take of each
    prompt has its own random numbers: they are numbered from `row`, and a song's `options` give its number.
    """

    model: MidiLMForConditionalGeneration
    processor: MidiLMProcessor

    def __repr__(self) -> str:
        return f"Composer({self.model.name_or_path!r}, device={self.model.device}, dtype={self.model.dtype})"

    @property
    def pair(self) -> Pair:
        return self.model, self.processor

    @property
    def name(self) -> str:
        """What files say that they were made with. It never shows where a folder is."""
        name = self.model.name_or_path
        if not name or not Path(name).exists():
            return name or "unnamed"
        directory = Path(name).resolve()
        is_shipped = LOADER.shipped.resolve_stored(str(directory)) in LOADER.shipped
        return f"./{directory.name}" if directory.name in LOADER.shipped and not is_shipped else directory.name

    def _sampling(self, seed: int | None = None, drafts: bool = True, **given: float | None) -> _Sampling:
        defaults = _SAMPLING[self.processor.token_format]
        if "caption_dropout" not in self.model.get_trained_features():
            defaults = defaults | {"guidance": 1.0}
        if unknown := sorted(given.keys() - defaults.keys()):
            raise TypeError(f"There is no option '{unknown[0]}'.")

        sampling = _Sampling(
            choose_seed(seed),
            drafts=drafts,
            **defaults | {name: each for name, each in given.items() if each is not None},
        )
        check_sampling(sampling.temperature, sampling.top_p)
        if not 0 <= sampling.guidance <= 20:
            raise InputError(f"Guidance is from 0 to 20, not {sampling.guidance}. Try 1 to 3.")
        return sampling

    def _require_bars_format(self, purpose: str) -> None:
        if self.processor.token_format != "bars":
            raise InputError(f"{purpose} needs a model with `bars` tokens, and this one has remi+. Use the starter.")

    @overload
    def generate(self, prompt: str = "", *, takes: None = None, **options: Any) -> Song: ...
    @overload
    def generate(self, prompt: str = "", *, takes: int, **options: Any) -> list[Song]: ...
    @overload
    def generate(self, prompt: list[str] | tuple[str, ...], **options: Any) -> list[Any]: ...
    def generate(self, prompt: str | Sequence[str] = "", **options: Any) -> Any:
        """A Song for a prompt, or a list of them for a list. `generate_each` names the options."""
        if isinstance(prompt, str):
            return next(self.generate_each([prompt], **options))
        return list(self.generate_each(prompt, **options))

    def _plan_song(
        self, prompt: str, flags: dict[str, Any], form: Form | None, loop: bool, free: bool
    ) -> tuple[Controls, Callable[[Sampler], Job[Song]]]:
        """A prompt's controls, and a function that starts a take. Every mistake is found here, before any writing."""
        window, kind = self.model.config.max_music_tokens, _WRITERS[self.processor.token_format]
        controls, sections = (
            plan_sections(form, prompt, flags) if form else (read_controls(prompt, **flags, free=free), {})
        )

        if form or loop or flags.get("chords") or controls.texture != Texture():
            self._require_bars_format("A form, a loop, chords, a grid, a density or a range")
        if kind is RemiWriter:
            controls = replace(controls, chords=None)
        if free and (form or loop):
            raise InputError("--free enforces nothing, so it cannot make a form or a loop. Leave one of them out.")
        kind(controls, Sampler(0), window, free)

        def take(sampler: Sampler) -> Job[Song]:
            if not (form or loop):
                return Song((yield from write_piece(kind(controls, sampler, window, free), prompt)))
            order = form.order if form else [""]
            piece, starts = yield from write_form(
                order, sections or {"": Section(prompt, controls)}, sampler, window, loop
            )
            named = tuple((name, start + 1) for name, start in zip(order, starts, strict=True) if name)
            return Song(piece, sections=named, is_loop=loop)

        return controls, take

    def check(self, prompt: str, free: bool = False) -> None:
        """Raise the InputError that `generate` would for what this prompt states."""
        self._plan_song(prompt, {}, None, False, free)

    def generate_each(
        self,
        prompts: Sequence[str],
        *,
        key: str | None = None,
        tempo: float | None = None,
        meter: str | None = None,
        instruments: str | Sequence[str] | None = None,
        bars: int | None = None,
        seconds: float | None = None,
        chords: str | None = None,
        grid: ByInstrument | None = None,
        density: ByInstrument | None = None,
        ranges: ByInstrument | None = None,
        form: GivenForm | None = None,
        loop: bool = False,
        free: bool = False,
        truncation: bool = False,
        takes: int | None = None,
        row: int = 0,
        row_controls: Sequence[Mapping[str, Any]] = (),
        **sampling: Any,
    ) -> Iterator[Any]:
        """Yield the result for each prompt, batch by batch. All prompts are checked before the first is written.

        The arguments up to `seconds` win over what a prompt states. `free` turns enforcement off, and leaves only
        the grammar. `truncation` lets the model read only the start of a prompt that is too long for it.
        `row_controls` has values of the arguments up to `ranges` for each prompt, which apply where those are None.
        """
        settings = self._sampling(**sampling)
        count = count_takes(takes)
        check_row(row)
        shape = None if form is None else read_form(form)
        flags: dict[str, Any] = {"key": key, "tempo": tempo, "meter": meter, "instruments": instruments}
        flags |= {"bars": bars, "seconds": seconds}
        flags |= {"chords": chords, "grid": grid, "density": density, "ranges": ranges}

        switches = {"form": shape, "loop": loop or None, "free": free or None, "truncation": truncation or None}

        planned = []
        for index, prompt in enumerate(prompts):
            row_flags = merge_row_controls(flags, row_controls[index]) if row_controls else flags
            try:
                controls, generate_take = self._plan_song(prompt, row_flags, shape, loop, free)
                self.processor.encode_text(prompt, truncation)
            except InputError as error:
                which = f"Prompt {index + 1}, {prompt!r:.50}: " if len(prompts) > 1 else ""
                raise InputError(f"{which}{error}") from None
            rows = range(row + index * count, row + (index + 1) * count)
            planned.append(_PlannedSong(prompt, controls, generate_take, rows, row_flags | switches | sampling))

        size = max(1, BATCH_SIZE // count)
        for batch in (planned[start : start + size] for start in range(0, len(planned), size)):
            tasks = [plan.generate_take(settings.create_sampler(take_row)) for plan in batch for take_row in plan.rows]
            results = iter(run_jobs(self.pair, tasks, settings.guidance, settings.drafts))
            for plan in batch:
                songs = [
                    replace(
                        next(results),
                        prompt=plan.prompt or (shape.common.get("prompt", "") if shape else ""),
                        controls=plan.controls,
                        seed=settings.seed,
                        model=self.name,
                        options=record_options(plan.options, take_row),
                        environment=describe_environment(self.model),
                    )
                    for take_row in plan.rows
                ]
                songs = songs if takes is None else ranked(self.pair, songs, [each.piece.notes for each in songs])
                if not free:
                    pieces = (with_accents(at_loudness(song.piece, plan.controls.loudness)) for song in songs)
                    songs = [replace(song, piece=piece) for song, piece in zip(songs, pieces, strict=True)]
                yield songs[0] if takes is None else songs

    def _edit(
        self,
        source: Source,
        prompt: str | None,
        plan: Callable[[Document, Controls], editing.Edit],
        arguments: dict[str, Any],
        *,
        map: TrackMap | None = None,
        key: str | None = None,
        chords: str | None = None,
        grid: ByInstrument | None = None,
        density: ByInstrument | None = None,
        ranges: ByInstrument | None = None,
        takes: int | None = None,
        row: int = 0,
        **sampling: Any,
    ) -> Any:
        self._require_bars_format("Editing")
        settings, count, prompt = self._sampling(**sampling), count_takes(takes), prompt or ""
        check_row(row)
        controls = read_edit_controls(prompt, key, chords, grid, density, ranges)
        original = read(source, map)
        self.processor.encode_text(prompt)
        gaps, change = plan(original.document, controls)
        is_loop = original.is_loop and change.bars.stop <= len(original.piece.bars)
        accented = accented_tracks(gaps.original)
        staying, whole = (without_accents(each, accented) for each in (gaps.piece, gaps.original))
        gaps = replace(gaps, piece=staying, original=whole, is_loop=is_loop)

        window = self.model.config.max_music_tokens
        rows = range(row, row + count)
        jobs = [Filler(gaps, prompt.strip(), settings.create_sampler(take_row), window).fill() for take_row in rows]
        written = run_jobs(self.pair, jobs, settings.guidance, settings.drafts)

        controls = replace(controls, key=gaps.keys[gaps.bars.start])
        facts = Song(
            original.piece, prompt, controls, settings.seed, self.name, edited=(change.bars.start + 1, change.bars.stop)
        )
        facts = replace(facts, written_tracks=tuple(change.parts[track].name for track in gaps.tracks))
        facts = replace(facts, environment=describe_environment(self.model))

        # New tracks get accents if any other has them.
        others = set(whole.notes["track"].tolist()) - accented
        played = [with_accents(replace(whole, notes=each), others).notes if accented else each for each in written]

        options = arguments | {"map": map, "key": key, "chords": chords, "grid": grid, "density": density}
        options |= {"ranges": ranges} | sampling
        songs = []
        for take_row, notes in zip(rows, played, strict=True):
            song = replace(facts, options=record_options(options, take_row))
            document = change.apply(notes, song.notices())
            songs.append(replace(song, piece=document.piece, source=document, is_loop=is_loop))
        return songs[0] if takes is None else ranked(self.pair, songs, written, gaps)

    def continue_(
        self, source: Source, bars: int = 16, prompt: str = "", *, ending: bool = True, **options: Any
    ) -> Any:
        """The piece with `bars` more. From three bars up they close it, unless `ending` is off.

        `source` is a MIDI file or a Song. Every edit takes `map`, `key`, `chords`, `grid`, `density` and `ranges`.
        """
        return self._edit(
            source,
            prompt,
            lambda document, controls: editing.continuation(document, bars, ending, controls),
            {"bars": bars, "ending": ending},
            **options,
        )

    def accompany(
        self,
        source: Source,
        add: str | Sequence[str],
        prompt: str = "",
        *,
        bars: editing.Bars | None = None,
        **options: Any,
    ) -> Any:
        """The piece with a new track for each instrument in `add`, throughout or in some `bars`."""
        return self._edit(
            source,
            prompt,
            lambda document, controls: editing.accompaniment(document, add, bars, controls),
            {"add": add, "bars": bars},
            **options,
        )

    def infill(
        self,
        source: Source,
        bars: editing.Bars,
        prompt: str = "",
        *,
        track: editing.Tracks | None = None,
        **options: Any,
    ) -> Any:
        """The piece with other notes in `bars`, such as "5-8", for one `track`, several or all."""
        return self._edit(
            source,
            prompt,
            lambda document, controls: editing.infilling(document, bars, track, controls),
            {"bars": bars, "track": track},
            **options,
        )


def load(
    model: PathLike | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    revision: str | None = None,
) -> Composer:
    """Open "starter" (the default), a directory, or a Hub id at `revision`. `device` and `dtype` default to
    the fastest available.
    """
    place = choose_device(device)
    precision, is_int8 = choose_precision(dtype, place)
    name = LOADER.shipped.resolve_argument(model)
    network, processor = LOADER.load(name, precision, revision=revision, keep_int8=is_int8)
    return Composer((network.to_int8() if is_int8 else network).to(place).eval(), processor)
