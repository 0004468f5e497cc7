"""From MIDI to sound, through a soundfont."""

import wave
from collections.abc import Callable
from functools import partial, reduce
from importlib.util import find_spec
from io import BytesIO
from operator import iadd
from pathlib import Path
from typing import IO, Any

import numpy as np
from mido import MidiFile
from numpy.typing import NDArray

from moe_core.errors import InputError, require_modules
from moe_core.files import PathLike, user_path
from moe_core.midi.mixdown import Voice, assign_voices, encode_pass
from moe_core.midi.splicing import TempoMap, read_midi_parts

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
SAMPLE_RATE = 48_000
MAX_RENDERED_SECONDS = 3 * 3600

# Sound is [samples, 2].
Sound = NDArray[np.int16]

_RINGING_SECONDS = 1.5
_LONGEST_TAIL_SECONDS = 600
_PEAK = 0.9
_MAX_SAMPLE = 2**15 - 2
_MIN_GAIN = 1 / 64


def audio_path(name: PathLike) -> Path:
    """Where sound of this name is written, if it can be."""
    path = user_path(name)
    if path.suffix.lower() not in AUDIO_SUFFIXES:
        raise InputError(f"{path} is no name for sound. End it in one of: {', '.join(AUDIO_SUFFIXES)}.")
    require_modules("Rendering", "midirenderer", "pretty_midi", "soundfile")
    return path


def soundfont_path(name: PathLike | None) -> Path:
    """An .sf2 file. The default is the General MIDI soundfont that pretty_midi ships."""
    if name is None:
        spec: Any = find_spec("pretty_midi")
        return Path(spec.origin).with_name("TimGM6mb.sf2")

    path = user_path(name)
    with path.open("rb") as file:
        if file.read(12)[8:] != b"sfbk":
            raise InputError(f"{name} is not a soundfont. Give an .sf2 file.")
    return path


def render(
    midi: MidiFile, soundfont: PathLike | None = None, loop: bool = False, most_seconds: float | None = None
) -> Sound:
    """A file's sound, with its pedals, controllers and bends.

    A `loop` is exactly as long as the file, and what rings past its end sounds at its start. Nothing is played after
    `most_seconds`.
    """
    require_modules("Rendering", "midirenderer", "pretty_midi")
    arrangement = read_midi_parts(midi)
    tempos = TempoMap(arrangement.system.tempos, midi.ticks_per_beat)
    last_note_tick = max((part.notes["end"].max() for part in arrangement.parts), default=0)
    latest = float(tempos.seconds(last_note_tick)) + _LONGEST_TAIL_SECONDS
    ticks = arrangement.table.ticks
    last_tick = int(ticks[ticks <= tempos.ticks(min(latest, most_seconds or latest))].max(initial=0))

    seconds = tempos.seconds(last_tick)
    if seconds > MAX_RENDERED_SECONDS:
        raise InputError(
            f"Only music of up to {MAX_RENDERED_SECONDS // 3600} hours is rendered. Save it as MIDI alone."
        )

    end_tick = int(tempos.ticks(seconds + _RINGING_SECONDS))
    font = soundfont_path(soundfont).read_bytes()
    encode_midi = partial(encode_pass, arrangement, last_tick=last_tick, end_tick=end_tick)
    mix = reduce(iadd, (_synthesize_unclipped(font, encode_midi, voices) for voices in assign_voices(arrangement)))
    if loop:
        length = max(1, round(float(seconds) * SAMPLE_RATE))
        mix = np.pad(mix, ((0, -len(mix) % length), (0, 0))).reshape(-1, length, 2).sum(0)

    mix *= _MAX_SAMPLE / max(_MAX_SAMPLE, mix.max(initial=0), -mix.min(initial=0))
    return mix.astype(np.int16)


def _synthesize(font: bytes, midi: bytes) -> Sound:
    from midirenderer import render_wave_from

    try:
        rendered = render_wave_from(font, midi)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The music cannot be rendered with that soundfont ({error}). Give an .sf2 file.") from None
    with wave.open(BytesIO(rendered)) as reader:
        return np.frombuffer(reader.readframes(reader.getnframes()), "<i2").reshape(-1, 2)


def _synthesize_unclipped(
    font: bytes, encode_midi: Callable[[dict[int, Voice], float], bytes], voices: dict[int, Voice], gain: float = 1
) -> NDArray[np.float32]:
    """Return the samples of `voices`, which may exceed the 16 bits that the synthesizer clips to.

    Voices that clip together are rendered in two halves and added. A lower `gain` also changes the timbre of quiet
    notes, so it is used only for one voice that clips alone.
    """
    sound = _synthesize(font, encode_midi(voices, gain))
    if gain <= _MIN_GAIN or (sound.min(initial=0) >= -_MAX_SAMPLE and sound.max(initial=0) <= _MAX_SAMPLE):
        return np.divide(sound, gain, dtype=np.float32)

    del sound
    if len(voices) == 1:
        return _synthesize_unclipped(font, encode_midi, voices, gain / 2)
    halves = (dict(list(voices.items())[offset::2]) for offset in range(2))
    return reduce(iadd, (_synthesize_unclipped(font, encode_midi, half) for half in halves))


def write_audio(sound: Sound, file: Path | IO[bytes], suffix: str) -> None:
    """Write it as loud as it can be without clipping."""
    require_modules("Rendering", "soundfile")
    import soundfile

    gain = _PEAK / max(int(sound.max()), -int(sound.min()), 1)

    # libsndfile's Ogg encoder overflows the stack on one large write.
    try:
        with soundfile.SoundFile(file, "w", SAMPLE_RATE, 2, format=suffix[1:].upper()) as output:
            for start in range(0, len(sound), SAMPLE_RATE):
                output.write(gain * sound[start : start + SAMPLE_RATE])
    except soundfile.LibsndfileError as error:
        raise InputError("The sound could not be written. Check that the disk has room, and the folder.") from error
