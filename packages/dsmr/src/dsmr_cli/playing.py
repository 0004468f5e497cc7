"""The commands that make music."""

import json
import statistics
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dsmr_cli import memory as shaping
from moe_core_cli import options
from moe_core_cli.saving import Destination

Seconds = Annotated[float, Option(help="How much music to write.")]


def generate(
    seconds: Seconds = 60,
    output: options.Output = None,
    audio: options.Audio = None,
    soundfont: options.Soundfont = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = None,
    model: options.Model = "starter",
    memory: shaping.Memory = None,
    schedule: shaping.Schedule = None,
    cached_share: shaping.CachedShare = None,
    long_fp32: shaping.LongFp32 = None,
    seed: options.Seed = None,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Play a new piece into a MIDI file."""
    import dsmr

    destination = Destination.of(output, "piano", audio, soundfont, force)
    shape = {"memory": memory, "schedule": schedule, "cached_share": cached_share, "long_layers_in_fp32": long_fp32}
    piece = dsmr.load(model, device, dtype, **shape).generate(seconds, seed=seed, temperature=temperature, top_p=top_p)

    print(f"Wrote {piece}, with seed {piece.facts['seed']}", file=sys.stderr)
    destination.deliver(piece, piece.summary(), as_json)


def continue_(
    performance: Annotated[Path, Argument(help="A MIDI file. It stays in the output as it is.")],
    seconds: Seconds = 60,
    output: options.Output = None,
    audio: options.Audio = None,
    soundfont: options.Soundfont = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = None,
    model: options.Model = "starter",
    memory: shaping.Memory = None,
    schedule: shaping.Schedule = None,
    cached_share: shaping.CachedShare = None,
    long_fp32: shaping.LongFp32 = None,
    seed: options.Seed = None,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Play on from the end of a performance."""
    import dsmr

    destination = Destination.of(output, f"{performance.stem[:100]}-continued", audio, soundfont, force)
    shape = {"memory": memory, "schedule": schedule, "cached_share": cached_share, "long_layers_in_fp32": long_fp32}
    pianist = dsmr.load(model, device, dtype, **shape)
    piece = pianist.continue_(performance, seconds, seed=seed, temperature=temperature, top_p=top_p)

    print(
        "Added {model_notes:,} notes from {joins_at:.1f} s on, with seed {seed}".format(**piece.facts), file=sys.stderr
    )
    destination.deliver(piece, piece.summary(), as_json)


def live(
    mode: Annotated[str, Option(help="respond takes turns with you; accompany plays along.")] = "respond",
    list_ports: Annotated[bool, Option("--list-ports", help="List the MIDI ports, and stop.")] = False,
    input: Annotated[str | None, Option(help="Part of a port's name, or virtual. Default: the only one.")] = None,
    replay: Annotated[Path | None, Option(help="A MIDI file that stands in for the keyboard.")] = None,
    output: Annotated[str | None, Option(help="Part of a port's name, or virtual. Default: the only one.")] = None,
    synth: Annotated[bool, Option("--synth", help="Sound both parts through this computer.")] = False,
    soundfont: options.Soundfont = None,
    record: Annotated[str | None, Option(help="Where the duet is saved. Default: a fresh name.")] = None,
    pause: Annotated[float, Option(help="Seconds with no key down that end your turn; 0 is never.")] = 1.0,
    turn_pedal: Annotated[str, Option(help="Also ends your turn: soft, sostenuto, none or a controller.")] = "soft",
    reply: Annotated[float | None, Option(help="A reply's seconds. Default: your phrase's, from 3 to 12.")] = None,
    channel: Annotated[int, Option(help="The MIDI channel that the model plays on.")] = 1,
    after: Annotated[Path | None, Option(help="A MIDI file that the model remembers from the start.")] = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = None,
    model: options.Model = "starter",
    memory: shaping.Memory = None,
    schedule: shaping.Schedule = None,
    cached_share: shaping.CachedShare = None,
    long_fp32: shaping.LongFp32 = None,
    seed: options.Seed = None,
    device: options.Device = None,
    dtype: options.DtypeOrInt8 = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Play with the model on a MIDI keyboard, until Ctrl-C. The duet is recorded."""
    import dsmr

    if list_ports:
        ports = dsmr.port_names()
        lines = [f"{kind.removesuffix('s')}: {name}" for kind, names in ports.items() for name in names]
        print(json.dumps(ports) if as_json else "\n".join(lines) or "There are no MIDI ports.")
        return

    path = Destination.of(record, "duet", force=force).midi
    shape = {"memory": memory, "schedule": schedule, "cached_share": cached_share, "long_layers_in_fp32": long_fp32}
    duet = dsmr.load(model, device, dtype, **shape).live(
        mode,
        input=input,
        replay=replay,
        output=output,
        synth=synth,
        soundfont=soundfont,
        record=path,
        force=force,
        pause=pause,
        turn_pedal=turn_pedal,
        reply=reply,
        channel=channel,
        after=after,
        seed=seed,
        temperature=temperature,
        top_p=top_p,
    )
    if "file" not in duet.facts:
        print("Nothing was played, so nothing was recorded.", file=sys.stderr)
        return

    latencies = duet.facts["answer_latencies_ms"]
    answers = f" Its answers began after {statistics.median(latencies):.0f} ms (the median)." if latencies else ""
    print(
        "The model played {model_notes:,} notes, {late_notes:,} of them late.".format(**duet.facts) + answers,
        file=sys.stderr,
    )
    print(json.dumps(duet.summary()) if as_json else duet.facts["file"])
