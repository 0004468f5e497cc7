"""What a prompt takes for granted, and a small model does not."""

import re

from midilm.music.piece import DRUMS
from midilm.text.captions import WORDS
from midilm.text.controls import Controls
from midilm.text.denials import without_denials
from midilm.text.notation import denial_before
from midilm.text.styles import style_in

_SAD = {"sad", "mournful", "sorrowful", "melancholy", "melancholic", "grieving", "lament", "elegy", "funeral"}


def with_hints(prompt: str, controls: Controls) -> str:
    """Sad music is slow, and a style with drums is in 4/4, unless something says otherwise. Neither is enforced."""
    found = re.finditer(r"[a-z]+", without_denials(prompt).lower())
    words = {word[0] for word in found if not denial_before(word)}
    is_slow = not controls.tempo and words & _SAD and words.isdisjoint(WORDS["energy"]["energetic"])
    is_in_four = not controls.meter and DRUMS in style_in(prompt).programs
    return prompt + ", slow" * bool(is_slow) + ", in 4/4" * is_in_four
