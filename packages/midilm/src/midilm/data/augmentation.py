"""The settings that control how training examples are cut, arranged, captioned and tokenized."""

from dataclasses import dataclass

from moe_core.training.settings import check_shares


@dataclass(frozen=True)
class Augmentation:
    """The probability of each change to an example.

    `rescore`, `fewer_tracks`, `vary_tempo` and `odd_meters` skip pieces with given captions, which they would falsify.
    After `rescore` or `odd_meters`, the caption names the new instruments or metre. So where a prompt names none, the
    model chooses those of the style.

    Attributes:
        transpose: Move all pitches by -5 to 6 semitones.
        rescore: Assign parts to other instruments. Applied a quarter as often to pieces with drums.
        fewer_tracks: Keep two to six tracks of a larger ensemble.
        vary_tempo: Scale the tempo, by about 20%, or by about 6% in pieces with drums.
        odd_meters: Cut or repeat the last beats of every bar.
        flat_dynamics: Set each track to its mean velocity.
        accents: Add metrical accents to a piece without dynamics.
        caption_dropout: Remove the caption. Guidance needs a model that was trained with this.
        chords: Put chord tokens at the start of each bar.
        part_hints: Put density and range tokens at the start of parts.
        lookahead: Put the last one to four bars before the others.
        short_windows: Use one sixth to two thirds of the model's window. Captions matter most in the first bars.
        section_openings: In a band song, mark the start of a later section as the opening, to skip its intro.
        headers: End the example after its header, which teaches the model to read a caption at little cost.
    """

    transpose: float = 1.0
    rescore: float = 0.0
    fewer_tracks: float = 0.0
    vary_tempo: float = 0.0
    odd_meters: float = 0.0
    flat_dynamics: float = 0.0
    accents: float = 0.0
    caption_dropout: float = 0.1
    chords: float = 0.6
    part_hints: float = 0.1
    lookahead: float = 0.2
    short_windows: float = 0.0
    section_openings: float = 0.0
    headers: float = 0.0

    def __post_init__(self) -> None:
        check_shares(**vars(self))


NO_AUGMENTATION = Augmentation(transpose=0, caption_dropout=0, chords=0, part_hints=0, lookahead=0)
