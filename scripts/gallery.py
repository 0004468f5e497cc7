"""Write docs/gallery.md and its files. Each prompt gets one song, with its number as the seed.

python scripts/gallery.py
"""

from pathlib import Path

import midilm

DOCS = Path(__file__).parent.parent / "docs"

PROMPTS = [
    "a slow waltz in D minor for piano and cello",
    "a cheerful Irish jig on fiddle and guitar",
    "a four-part hymn for church organ",
    "a driving rock riff for electric guitar, bass and drums",
    "a gentle lullaby for music box and harp",
    "a string quartet, dramatic and fast, in C minor",
    "a laid-back funk groove with electric piano, slap bass and drums",
    "a sad song for voice and piano",
    "a brass march in Bb major at 112 BPM",
    "boss fight music for a video game",
    "a baroque piece for harpsichord and flute",
    "a restless piece in 7/8 for marimba, clarinet and bass",
]

OPENING = """# Gallery

These are the midilm starter's first tries at a fixed list of prompts, at default settings; none was picked or edited.
Song N is `midilm generate "PROMPT" --seed N --dtype float32` on a CPU, and `scripts/gallery.py` writes this page."""

if __name__ == "__main__":
    composer, sections = midilm.load(device="cpu", dtype="float32"), [OPENING]
    for number, prompt in enumerate(PROMPTS, 1):
        song, name = composer.generate(prompt, seed=number), f"gallery/{number:02d}"
        song.save(DOCS / f"{name}.mid", force=True)
        song.draw(DOCS / f"{name}.png", force=True)
        sections.append(f"## {number}. {prompt}\n\n{song}. [MIDI]({name}.mid)\n\n![piano roll]({name}.png)")
    (DOCS / "gallery.md").write_text("\n\n".join(sections) + "\n", "utf-8")
