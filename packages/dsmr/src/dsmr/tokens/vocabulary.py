"""The token ids. Checkpoints depend on this order, so it changes only with a new format version."""

from itertools import accumulate, pairwise

from dsmr.notes import PEDAL

STEPS_PER_SECOND = 100

PAD, BOS, EOS = 0, 1, 2

# Stands for BOS before a score whose expression was made up in training.
SCORE = 3

# Cues that the piece ends in so many seconds.
CUES = {4: 12.0, 5: 4.0}

_EDGES = accumulate([16, STEPS_PER_SECOND, 32, PEDAL + 1, PEDAL + 1, 128, 128, 129])
WAIT, VELOCITY, ON, OFF, PLAYER_ON, PLAYER_OFF, PROGRAM = (range(*edges) for edges in pairwise(_EDGES))

# The ids that no range names are spare.
SIZE = 800

VELOCITIES_PER_TOKEN = 4

# In a duet, the model's part is this late, so it hears the player's note before it plays the one that goes with it.
PLAYER_LEAD_SECONDS = 0.03


def velocity_of(token: int) -> int:
    """The middle of the velocities that a token stands for."""
    return (token - VELOCITY.start) * VELOCITIES_PER_TOKEN + VELOCITIES_PER_TOKEN // 2


def key_of(token: int) -> tuple[int, bool]:
    """The key that a press or a release names, and whether it is a press."""
    tokens = next(each for each in (ON, OFF, PLAYER_ON, PLAYER_OFF) if token in each)
    return tokens.index(token), tokens in (ON, PLAYER_ON)


def token_names() -> list[str]:
    """A readable name for each id."""
    names = {
        PAD: "<pad>",
        BOS: "<bos>",
        EOS: "<eos>",
        SCORE: "<score>",
        ON[PEDAL]: "pedal:down",
        OFF[PEDAL]: "pedal:up",
    }
    names |= {token: f"ends-in:{seconds:g}s" for token, seconds in CUES.items()}
    names |= {token: f"wait:{1000 * (steps + 1) // STEPS_PER_SECOND}ms" for steps, token in enumerate(WAIT)}
    names |= {token: f"velocity:{velocity_of(token)}" for token in VELOCITY}

    numbered = {"on": ON, "off": OFF, "player-on": PLAYER_ON, "player-off": PLAYER_OFF, "program": PROGRAM}
    for kind, tokens in numbered.items():
        names = {token: f"{kind}:{number}" for number, token in enumerate(tokens)} | names
    return [names.get(token, f"<spare:{token}>") for token in range(SIZE)]
