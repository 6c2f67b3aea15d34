"""Fuzzes our parsers with atheris: `python -m tests.fuzzing [TARGET...] [--seconds N]`.

Corpora and findings go to `build/fuzzing/TARGET/`. Give a finding's file with --replay to see its traceback.
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build/fuzzing"


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(include=["ir", "lower.artifacts"], enable_loader_override=False):
        from tests.fuzzing.targets import TARGETS

    target, corpus = TARGETS[name], FOLDER / name / "corpus"
    seeds = target.seeds()
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.15:  # Its own mutations know the values that the parser has compared with.
            return atheris.Mutate(data, max_size)
        # Most of a corpus is refused early, so starting from a seed again gets further.
        return target.mutate(rng.choice([data, data, rng.choice(seeds)]), rng.choice(seeds), rng)[:max_size]

    def run(data):
        target.accepts(data)

    flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-max_len=16384", "-len_control=0"]
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus.parent}/", *flags]
    atheris.Setup(arguments, run, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="text, ciphercore, specs, records or artifacts; by default all")
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    parser.add_argument("--replay", type=Path, help="run this input through the one target")
    options = parser.parse_args()
    if len(options.targets) == 1 and not options.replay:
        return fuzz(options.targets[0], options.seconds)
    from tests.fuzzing.targets import TARGETS

    if options.replay:
        (name,) = options.targets
        return print("accepted" if TARGETS[name].accepts(options.replay.read_bytes()) else "refused")
    command = [sys.executable, "-m", "tests.fuzzing", f"--seconds={options.seconds}"]
    failed = [name for name in options.targets or TARGETS if subprocess.call([*command, name])]
    sys.exit(f"findings in {', '.join(failed)}; see {FOLDER}" if failed else 0)


if __name__ == "__main__":
    main()
