"""Distil the starter's frozen table of words from a sentence encoder, and test it on synonyms against antonyms.

    python packages/midilm/recipes/starter/words.py WORDNET MODEL FOLDER

It writes a copy of MODEL with the new table and tokenizer, and with its projection refitted so that training can
go on. WORDNET is the folder of WordNet's files.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import lexicon
import torch
import torch.nn.functional as F
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from torch import Tensor
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerFast

import midilm
from midilm.model.configuration import MidiLMConfig
from midilm.music.instruments import PROGRAM_NAMED
from midilm.text.captions import WORDS
from midilm.tokens.vocabulary import TEMPO, TEMPOS, tempo_token
from moe_core.devices import choose_dtype

ENCODER = "sentence-transformers/all-mpnet-base-v2"
CONFIG = MidiLMConfig()
COMMON_PIECES, MOST_COMPOUNDS = 24_576, 768
NUMBERS = range(301)

# A word's synonyms together count this much against it: more for a rare word, of which the encoder knows little.
# With as few as DOUBTFUL they count half of that, since they may be of another sense: "overstuffed" has only "soft".
COMMON_PULL, RARE_PULL, DOUBTFUL = 0.75, 3.0, 5

# Among synonyms, a word of the captions counts for so many others, as the contrasts were fitted to it.
OWN_WEIGHT = 4.0
TEMPO_WORDS = {str(each): tempo_token(each) - TEMPO.first for each in NUMBERS[TEMPOS[0] :]}

FORMS = "mazurka polonaise nocturne hornpipe strathspey minuet gavotte sarabande fugue toccata scherzo bpm polka"

# A word, a synonym and an antonym. No synonym is among the contrasts below, so none was fitted.
TRIPLETS = """slow sluggish fast, slow crawling quick, slow dragging rapid, fast speedy slow, fast swift leisurely,
    quick hurried slow, sad unhappy happy, sad miserable cheerful, sad depressing joyful, gloomy dismal sunny,
    mournful weeping merry, happy glad sad, happy delighted mournful, cheerful gleeful gloomy, joyful ecstatic tragic,
    calm composed frantic, calm relaxing energetic, gentle mild fierce, quiet hushed wild, peaceful harmonious angry,
    energetic dynamic calm, lively vibrant sleepy, wild furious placid, tense anxious serene,
    menacing threatening sweet, sparse empty dense, simple basic intricate, thin slight thick, dense crowded sparse,
    rich elaborate bare, dark shadowy bright, bright radiant dark"""

# Directions that the table must keep apart: each is fitted to tell the first words from the second.
CONTRASTS = [
    (WORDS["tempo"]["58"] + WORDS["tempo"]["80"], WORDS["tempo"]["160"] + WORDS["tempo"]["1000"]),
    (WORDS["energy"]["calm"], WORDS["energy"]["energetic"]),
    (WORDS["density"]["sparse"], WORDS["density"]["dense"]),
    (WORDS["mood"]["sad"] + WORDS["mood"]["wistful"], WORDS["mood"]["joyful"] + WORDS["mood"]["warm"]),
    (WORDS["mood"]["peaceful"], WORDS["mood"]["dramatic"]),
]

# The contrast of sad with happy. The pull on a word grows as it goes from neutral to sure along that.
MOOD, NEUTRAL, SURE, MOOD_PULL = 3, 1.5, 3.0, 2.0

# The model seldom meets any one half of a compound.
HALVES = {word for topic in ("cause", "effect") for words in WORDS[topic].values() for word in words}


@torch.no_grad()
def embed(words: list[str], frame: str) -> Tensor:
    """Each word as the encoder reads it in this frame."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    encoder = AutoModel.from_pretrained(ENCODER, dtype=choose_dtype("auto", torch.device("cpu")))

    vectors = []
    for start in range(0, len(words), 512):
        texts = [frame.format(word.removeprefix("##")) for word in words[start : start + 512]]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        vectors.append((encoder(**batch).last_hidden_state.float() * batch["attention_mask"][..., None]).sum(1))
    return F.normalize(torch.cat(vectors))


def choose_words(wordnet: Path) -> tuple[list[str], list[str], dict[str, list[str]]]:
    """The musical words of the captions; all candidates, which are those, the encoder's commonest pieces and rarer
    words; and their synonyms.
    """
    tables = [table for topic, table in WORDS.items() if topic != "frame"]
    phrases = [phrase for table in tables for words in table.values() for phrase in words]
    own = sorted(set(re.findall(r"[a-z]+", " ".join([*phrases, *PROGRAM_NAMED, FORMS]).lower())))
    own += [*"abcdefg#/♯♭", "ab", "bb", "db", "eb", "gb", "major", "minor", "flat", "sharp", *map(str, NUMBERS)]

    ranks = AutoTokenizer.from_pretrained(ENCODER).get_vocab()
    pieces = [
        piece for piece in sorted(ranks, key=ranks.__getitem__) if piece.isascii() and not re.match(r"[\[<].", piece)
    ]
    letters = [piece for piece in pieces if len(piece.removeprefix("##")) == 1]
    common = list(dict.fromkeys(["[UNK]", *own, *letters, *pieces]))[:COMMON_PIECES]

    synonyms = lexicon.describing_words(wordnet)
    synonyms = lexicon.derived_words([word for word in own if word in synonyms], set(common)) | synonyms
    return own, list(dict.fromkeys([*common, *synonyms])), synonyms


def principal_components(vectors: Tensor, fitted_on: Tensor, count: int) -> Tensor:
    mean = fitted_on.mean(0)
    return (vectors - mean) @ torch.linalg.svd(fitted_on - mean, full_matrices=False).Vh[:count].T


def distil(vectors: Tensor, graded: Tensor, index: dict[str, int], own: list[str]) -> Tensor:
    """The main components of the musical words' `vectors`, and a few dimensions for the contrasts.

    Those are by ridge regression on `graded`, which also holds each word as a quality that something has more or less.
    """
    centred, columns = graded - graded.mean(0), []
    for first, second in CONTRASTS:
        sides = [centred[[index[word] for word in set(side) if word in index]] for side in (first, second)]
        inputs = torch.cat([*sides, centred[1::40]])
        targets = torch.cat([torch.ones(len(sides[0])), -torch.ones(len(sides[1])), torch.zeros(len(centred[1::40]))])
        weights = torch.where(targets == 0, 0.05, 1.0)[:, None]

        gram = inputs.T @ (weights * inputs) + 0.3 * torch.eye(inputs.shape[1])
        columns.append(centred @ torch.linalg.solve(gram, (weights * inputs).T @ targets))

    musical = [index[word] for word in own if not word.isdigit() or int(word) % 10 == 0 or int(word) < 16]
    sample = torch.cat([vectors[musical], vectors[::60]])
    components = principal_components(vectors, sample, CONFIG.text_hidden_size - len(columns))

    # Half-way to whitening: the lesser components are what tells "d" from "e".
    components = F.normalize(components / components[musical].std(0).sqrt())
    return F.normalize(torch.cat([0.7 * torch.stack(columns, dim=1), components], dim=1)) * CONFIG.text_hidden_size**0.5


def with_magnitudes(table: Tensor, index: dict[str, int]) -> Tensor:
    """The encoder hardly tells 111 from 171, so a number that may be a tempo becomes waves over its tempo token."""
    rows = [index[each] for each in TEMPO_WORDS]
    angles = torch.tensor([*TEMPO_WORDS.values()])[:, None] * torch.pi * 0.67 ** torch.arange(10)

    random = torch.Generator().manual_seed(0)
    directions = torch.linalg.qr(torch.randn(table.shape[1], 20, generator=random)).Q
    waves = F.normalize(torch.cat([angles.sin(), angles.cos()], dim=1) @ directions.T)
    table[rows] = F.normalize(F.normalize(table[rows].mean(0), dim=0) + waves) * table.shape[1] ** 0.5
    return table


def with_synonyms(table: Tensor, index: dict[str, int], own: list[str], synonyms: dict[str, list[str]]) -> Tensor:
    """Each word moved towards its synonyms, but for those of the captions."""
    weights, moved = torch.ones(len(table)), table.clone()
    weights[[index[word] for word in own]] = OWN_WEIGHT

    for word in synonyms.keys() - set(own):
        if rows := [index[other] for other in synonyms[word] if other in index]:
            pull = (COMMON_PULL if index[word] < COMMON_PIECES else RARE_PULL) * len(rows) / (len(rows) + DOUBTFUL)
            moved[index[word]] += pull * weights[rows] @ table[rows] / weights[rows].sum()
    return F.normalize(moved) * table.shape[1] ** 0.5


def towards_moods(table: Tensor, index: dict[str, int], words: set[str]) -> Tensor:
    """Each of `words` that leans to sad or to happy, moved towards the captions' words for that.

    A model knows those by all their dimensions, and overlooks a word that is like them in the contrast alone. The
    other contrasts gain nothing by this.
    """
    rows, moved = [index[word] for word in words], table.clone()
    for sign, side in zip((1, -1), CONTRASTS[MOOD], strict=True):
        leaning = (sign * table[rows, MOOD] - NEUTRAL) / (SURE - NEUTRAL)
        usual = table[[index[word] for word in side if word in index]].mean(0)
        moved[rows] += MOOD_PULL * leaning.clamp(0, 1)[:, None] * usual
    return F.normalize(moved) * table.shape[1] ** 0.5


def most_telling(words: list[str], table: Tensor) -> list[int]:
    """The rows to keep: the common pieces, and the rarer words and compounds furthest along the contrasts."""
    ranked = (COMMON_PIECES + table[COMMON_PIECES:, : len(CONTRASTS)].norm(dim=1).argsort(descending=True)).tolist()
    compounds = [row for row in ranked if "-" in words[row]][:MOST_COMPOUNDS]
    single = [*range(COMMON_PIECES), *(row for row in ranked if "-" not in words[row])]
    return single[: CONFIG.text_vocab_size - len(compounds)] + compounds


def new_tokenizer(words: list[str]) -> Tokenizer:
    """Text is split at hyphens, so compounds are added tokens, which are found first. They end the list."""
    compounds = [word for word in words[COMMON_PIECES:] if "-" in word]
    pieces = {word: row for row, word in enumerate(words[: len(words) - len(compounds)])}

    backend = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=True)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Digits()])
    backend.decoder = decoders.WordPiece()
    backend.add_tokens([AddedToken(word, single_word=True) for word in compounds])
    return backend


def graft(table: Tensor, tokenizer: PreTrainedTokenizerFast, own: list[str], source: Path, folder: Path) -> None:
    """Save a model with this table, which it reads as nearly as it can as it read its own."""
    starter = midilm.load(source, device="cpu", dtype="float32")
    model, before, after = starter.model, starter.processor.tokenizer.get_vocab(), tokenizer.get_vocab()
    kept = before.keys() & after.keys() - TEMPO_WORDS.keys()
    shared = [word for word in [*own * 5, *sorted(before)[::8]] if word in kept]
    read = model.text_projection(model.text_encoder.table.weight[[before[word] for word in shared]]).detach()

    fitted = torch.linalg.lstsq(table[[after[word] for word in shared]], read).solution
    model.text_projection.weight.data = fitted.T.contiguous()
    model.text_encoder.table = torch.nn.Embedding.from_pretrained(table)
    model.config.text_vocab_size, starter.processor.tokenizer = len(table), tokenizer
    model.save_pretrained(folder)
    starter.processor.save_pretrained(folder)


def score(name: str, table: Tensor, ids_of: Callable[[str], list[int]]) -> None:
    right = 0
    for triplet in TRIPLETS.split(","):
        word, synonym, antonym = (table[ids_of(each)].mean(0) for each in triplet.split())
        right += bool(F.cosine_similarity(word, synonym, 0) > F.cosine_similarity(word, antonym, 0))
    print(f"{name}: the synonym is nearer in {right} of {len(TRIPLETS.split(','))}")


def main(wordnet: Path, source: Path, folder: Path) -> None:
    own, words, synonyms = choose_words(wordnet)
    index = {word: row for row, word in enumerate(words)}

    # The first frame brings out a word's musical sense, and the second its sense as a quality.
    vectors = embed(words, "{} music")
    graded = F.normalize(vectors + embed(words, "it is very {}"))
    table = with_magnitudes(distil(vectors, graded, index, own), index)
    moved = with_synonyms(table, index, own, synonyms)
    moved = towards_moods(moved, index, synonyms.keys() - set(own) | HALVES)
    kept = most_telling(words, moved)
    vectors, table, backend = vectors[kept], table[kept], new_tokenizer([words[row] for row in kept])

    # The table is scored unmoved, since some of WordNet's synonyms are the triples' own.
    gpt2_ids, size = AutoTokenizer.from_pretrained("openai-community/gpt2"), CONFIG.text_hidden_size
    gpt2 = AutoModel.from_pretrained("openai-community/gpt2").wte.weight.detach()
    score("GPT-2's table, cut", principal_components(gpt2, gpt2, size), lambda word: gpt2_ids.encode(f" {word}"))
    score("the encoder, cut", principal_components(vectors, vectors, size), lambda word: backend.encode(word).ids)
    score("the encoder, with contrasts", table, lambda word: backend.encode(word).ids)

    graft(moved[kept], PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]"), own, source, folder)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
