"""Speaks a sentence into a WAV file with Piper, whose own weights decide how long the sound is.

Needs `pip install '.[onnx]' huggingface_hub`, and downloads 63 MB on its first run. The voice takes phonemes, which
`espeak-ng --ipa -q -v en-us "your sentence"` prints:

    python examples/speak.py "həlˈoʊ wˈɜːld." hello.wav
"""  # noqa: RUF002

import json
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import lower

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "ðə lˈɛŋθ ʌv ðɪs sˈaʊnd dᵻpˈɛndz ˌɑːn ðə dˈeɪɾə."  # noqa: RUF001


def ids_of(phonemes, numbers):
    """A blank stands between any two symbols, and `^` and `$` mark the ends."""
    return [number for symbol in "_".join(f"^{phonemes}$") for number in numbers[symbol]]


def main(phonemes=SENTENCE, path="speech.wav"):
    settings = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_text("utf-8"))
    numbers, inference = settings["phoneme_id_map"], settings["inference"]
    if unknown := sorted(set(phonemes) - set(numbers)):
        sys.exit(f"the voice has no phonemes {' '.join(unknown)}")
    ids = ids_of(phonemes, numbers)
    scales = [inference["noise_scale"], inference["length_scale"], inference["noise_w"]]

    voice = lower.onnx.load(hf_hub_download(REPOSITORY, VOICE), buckets="auto")
    samples = np.ravel(voice(input=[ids], input_lengths=[len(ids)], scales=scales, key=0)["output"])

    rate = settings["audio"]["sample_rate"]
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"wrote {len(samples) / rate:.1f} s of speech to {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
