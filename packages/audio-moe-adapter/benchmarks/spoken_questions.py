"""Speak OpenBookQA's questions with a Piper voice, into a folder in VoiceBench's format. It needs piper-tts.

python packages/audio-moe-adapter/benchmarks/spoken_questions.py test.jsonl FOLDER [COUNT]

VoiceBench's own recordings are of other voices, so scores on these are not VoiceBench's.
"""

import json
import sys
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download
from piper import PiperVoice

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

if __name__ == "__main__":
    questions = [json.loads(line) for line in Path(sys.argv[1]).read_text("utf-8").splitlines()]
    folder = Path(sys.argv[2])
    folder.mkdir()
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")))

    with (folder / "metadata.jsonl").open("w", encoding="utf-8") as table:
        for row in questions[: int(sys.argv[3]) if sys.argv[3:] else None]:
            choices = "\n".join(f"{each['label']}. {each['text']}." for each in row["question"]["choices"])
            prompt = f"{row['question']['stem']}\n{choices}\nWhich is right? Answer with one letter: A, B, C or D."
            with wave.open(str(folder / f"{row['id']}.wav"), "wb") as file:
                voice.synthesize_wav(prompt, file)
            print(
                json.dumps({"audio": f"{row['id']}.wav", "prompt": prompt, "reference": row["answerKey"]}), file=table
            )
