"""Conversations with audio blocks, as text in any language model's own chat format."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from audio_moe_adapter.sound import Audio, attach_sampling_rate
from moe_core import InputError

Message = Mapping[str, Any]

AUDIO_TOKEN = "<|audio|>"

# For a language model that has no chat format.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '' }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)

# Unicode keeps these two for a program's own use. They mark the answers on their way through a template.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_AUDIO_KEYS = ("audio", "path", "url", "audio_url", "array")


def turn(role: str, text: str, *clips: Audio) -> Message:
    """A message that holds these clips, and then this text."""
    blocks = [{"type": "audio", "audio": clip} for clip in clips]
    return {"role": role, "content": [*blocks, {"type": "text", "text": text}]}


def plain_text(text: Any) -> str:
    if not isinstance(text, str) or AUDIO_TOKEN in text:
        raise InputError(f"A message's text must be a string without {AUDIO_TOKEN}. Give clips as audio blocks.")
    return re.sub(f"[{_OPEN}{_CLOSE}\ud800-\udfff]", "\ufffd", text)


def flatten(messages: Sequence[Message]) -> tuple[list[dict[str, str]], list[Audio | None]]:
    """The messages with a placeholder for each audio block, and what those blocks hold."""
    if not messages or not all(isinstance(each, Mapping) and {"role", "content"} <= each.keys() for each in messages):
        raise InputError('A conversation is a list of messages such as {"role": "user", "content": […]}.')

    flat, clips = [], []
    for message in messages:
        content, parts = message["content"], []
        for block in content if isinstance(content, list | tuple) else [{"type": "text", "text": content}]:
            kind = block.get("type") if isinstance(block, Mapping) else block
            if kind == "audio":
                parts.append(AUDIO_TOKEN)
                clip = next((block[key] for key in _AUDIO_KEYS if block.get(key) is not None), None)
                clips.append(attach_sampling_rate(clip, block.get("sampling_rate", block.get("sample_rate"))))
            elif kind == "text":
                parts.append(plain_text(block.get("text")))
            else:
                raise InputError(f"A message holds blocks of type audio and text, not {kind!r}.")
        flat.append({"role": message["role"], "content": "\n".join(filter(None, parts))})
    return flat, clips


def require_clips(clips: list[Audio | None]) -> list[Audio]:
    if any(clip is None for clip in clips):
        raise InputError('An audio block needs its clip, as in {"type": "audio", "path": "clip.wav"}.')
    return clips


def _marked(answer: str) -> str:
    # Templates cut a model's thoughts off its earlier answers.
    thoughts, end, said = answer.strip().rpartition("</think>")
    return f"{thoughts}{end}{_OPEN}{said.strip()}{_CLOSE}"


def render(tokenizer: Any, messages: list[dict[str, str]], **options: Any) -> tuple[str, list[tuple[int, int]]]:
    """The text of flat messages, and where in it each of the assistant's answers starts and ends."""
    marked = [
        each | {"content": _marked(each["content"])} if each["role"] == "assistant" else each for each in messages
    ]
    if options.pop("continue_final_message", False):
        options["add_generation_prompt"] = False
        text = tokenizer.apply_chat_template(marked, tokenize=False, **options).rpartition(_CLOSE)[0] + _CLOSE
    else:
        text = tokenizer.apply_chat_template(marked, tokenize=False, **options)

    if text.count(_OPEN) != text.count(_CLOSE):
        raise InputError(
            "The language model's chat format cuts up one of the assistant's answers. Give it as plain text."
        )
    marks = [match.start() - earlier for earlier, match in enumerate(re.finditer(f"[{_OPEN}{_CLOSE}]", text))]
    return text.replace(_OPEN, "").replace(_CLOSE, ""), list(zip(marks[::2], marks[1::2], strict=True))


def answer_mask(text: str, offsets: list[tuple[int, int]], answers: list[tuple[int, int]]) -> list[bool]:
    """For each token, whether it is in an answer or ends one. The end is the next token that is not blank."""
    mask = [False] * len(offsets)
    for start, end in answers:
        for index, (first, last) in enumerate(offsets):
            mask[index] |= last > start
            if first >= end and text[first:last].strip():
                break
    return mask
