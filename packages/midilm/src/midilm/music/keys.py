"""Keys: their names, and finding one from notes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FIFTHS = "FCGDAEB"

# Aarden's (2003) shares of the scale degrees in the Essen collection, in major and minor.
_PROFILES = np.array(
    [
        [
            17.7661,
            0.145624,
            14.9265,
            0.160186,
            19.8049,
            11.3587,
            0.291248,
            22.062,
            0.145624,
            8.15494,
            0.232998,
            4.95122,
        ],
        [18.2648, 0.737619, 14.0499, 16.8599, 0.702494, 14.4362, 0.702494, 18.6161, 4.56621, 1.93186, 7.37619, 1.75623],
    ]
)

# A row for each of the 12 major and then the 12 minor keys, centred and of length one.
KEY_PROFILES = np.array([np.roll(profile - profile.mean(), tonic) for profile in _PROFILES for tonic in range(12)])
KEY_PROFILES /= np.linalg.norm(KEY_PROFILES, axis=1, keepdims=True)


def spell(fifths: int) -> str:
    """The note that lies this many fifths above C."""
    accidentals, letter = divmod(fifths + 1, 7)
    return _FIFTHS[letter] + "#" * accidentals + "b" * -accidentals


class Key(NamedTuple):
    """A key signature and a mode. Flats are negative sharps."""

    sharps: int
    minor: bool

    @classmethod
    def on(cls, tonic: int, minor: bool) -> "Key":
        """The usual spelling of the key on a pitch class."""
        fewest = -6 if minor else -5
        return cls((7 * tonic - 3 * minor - fewest) % 12 + fewest, minor)

    @classmethod
    def named(cls, letter: str, accidental: int, minor: bool) -> "Key":
        """The key on a note. One with over seven sharps or flats, such as G# major, is respelled."""
        key = cls(_FIFTHS.index(letter.upper()) - 1 + 7 * accidental - 3 * minor, minor)
        return key if abs(key.sharps) <= 7 else key.transposed(0)

    @classmethod
    def from_number(cls, number: int) -> "Key":
        return cls(int(number) % 15 - 7, bool(number >= 15))

    @property
    def number(self) -> int:
        """One of 30 numbers, as bars store it."""
        return self.sharps + 7 + 15 * self.minor

    @property
    def tonic(self) -> int:
        """The pitch class of the key note."""
        return 7 * (self.sharps + 3 * self.minor) % 12

    @property
    def tonic_name(self) -> str:
        return spell(self.sharps + 3 * self.minor)

    @property
    def mode(self) -> str:
        return "minor" if self.minor else "major"

    @property
    def scale(self) -> list[int]:
        """The key's pitch classes. A minor key has both of its sevenths."""
        degrees = (0, 2, 3, 5, 7, 8, 10, 11) if self.minor else (0, 2, 4, 5, 7, 9, 11)
        return [(self.tonic + degree) % 12 for degree in degrees]

    def transposed(self, semitones: int) -> "Key":
        return Key.on((self.tonic + semitones) % 12, self.minor)

    def name_of(self, pitch_class: int) -> str:
        """A pitch class as this key would spell it."""
        flattest = min(max(self.sharps - 4, -6), -1)
        return spell((7 * pitch_class - flattest) % 12 + flattest)

    def __str__(self) -> str:
        return f"{self.tonic_name} {self.mode}"


def find_key(notes: NDArray[Any]) -> Key:
    """The key whose profile correlates best with how long each pitch class sounds."""
    time_per_class = np.bincount(notes["pitch"] % 12, notes["duration"], minlength=12)
    minor, tonic = divmod(int((KEY_PROFILES @ time_per_class).argmax()), 12)
    return Key.on(tonic, bool(minor))
