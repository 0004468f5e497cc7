"""The commands that answer questions."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from moe_core_cli import options

if TYPE_CHECKING:
    from audio_moe_adapter import Answer


def _print_answer(file: str, answer: "Answer", with_name: bool, as_json: bool) -> None:
    record: dict[str, Any] = {"file": file, "answer": answer}
    cells = [file] * with_name
    if answer.seconds:
        record |= {"start": round(answer.seconds[0], 3), "end": round(answer.seconds[1], 3)}
        cells.append(
            "–".join(f"{each // 60:.0f}:{each % 60:04.1f}" for each in (round(time, 1) for time in answer.seconds))
        )

    cells.append(" ".join(answer.split()) if cells else answer)
    if answer.probabilities:
        record["probabilities"] = answer.probabilities
        cells.append(", ".join(f"{choice} {share:.1%}" for choice, share in answer.probabilities.items()))
    print(json.dumps(record) if as_json else "\t".join(cells), flush=True)


def ask(
    clips: Annotated[list[str], Argument(help="Recordings, or folders of them.")],
    question: Annotated[str, Option("--question", "-q")] = "What is this sound?",
    choices: Annotated[str | None, Option(help="Answers separated by commas. Each gets a probability.")] = None,
    window: Annotated[float | None, Option(help="Answer for each stretch of this many seconds, with its time.")] = None,
    max_new_tokens: Annotated[int, Option(min=1, help="The longest answer.")] = 256,
    model: options.Model = "starter",
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.Json = False,
) -> None:
    """Answer a question about each recording."""
    import audio_moe_adapter
    from audio_moe_adapter.sound import recordings_in

    files, failed = recordings_in(clips), False
    listener = audio_moe_adapter.load(model, device, dtype)
    for file, answer in listener.ask_files(files, question, choices, window, max_new_tokens=max_new_tokens):
        if isinstance(answer, Exception):
            print(f"audio-moe: {answer}", file=sys.stderr)
            failed = True
        else:
            _print_answer(file, answer, files != clips[:1], as_json)
    if failed:
        raise Exit(1)


def demo(
    model: options.Model = "starter",
    port: options.Port = None,
    browser: options.Browser = True,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Open a page to record or drop a clip, ask about it, and see which experts handled each moment."""
    import audio_moe_adapter
    from moe_core.errors import require_modules

    require_modules("The demo", "fastapi", "uvicorn")
    from audio_moe_adapter.demo.server import demo_app
    from moe_core.pages.serving import listen, serve

    listening = listen(port, 7861)
    serve(demo_app(audio_moe_adapter.load(model, device, dtype)), listening, browser)
