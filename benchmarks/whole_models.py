"""Time whole language models beside llama.cpp. README.md gives the method."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from tilewright.api.arguments import require_positive
from tilewright.cli.output import Status, say
from tilewright.cli.tables import say_table
from tilewright.errors import Error
from tilewright.formats.dtypes import Array
from tilewright.targets.cpu.host import host
from tilewright.torch.generation import Clock, Timing

from peers import ggml, models
from peers.contender import Unavailable
from peers.llama import Llama, write_gguf
from peers.models import MODELS, Model

PROMPT, TOKENS = 256, 33
# Random layers amplify the rounding of activations, to 0.2 in gpt-oss. Unrelated logits give 1.4.
_MOST_DIFFERENCE = 0.5
_LOADING_GOAL = 300e6  # bytes a second
_HEADINGS = ["threads", "phase", "ours", "llama.cpp", "ratio", "goal", ""]

Generate = Callable[[int], tuple[list[float], Array]]  # on so many threads; as `Llama.generate`


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--threads", nargs="+", default=[1, 2], type=int, metavar="N")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="keep the best of N")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="reuse the models' files")
    options = parser.parse_args(arguments)
    try:
        require_positive(rounds=options.rounds, threads=min(options.threads))
        if options.keep and not options.keep.is_dir():
            raise Error(f"{options.keep} is not a folder")
        ggml.library()
        say(f"{host().description}; tokens a second, best of {options.rounds} interleaved rounds")
        with TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            agree = [compare(n, folder, options.threads, options.rounds) for n in options.models]
    except (Error, Unavailable) as error:
        print(f"error: {error}", file=sys.stderr)
        return Status.BAD_INPUT
    return 0 if all(agree) else Status.DIFFERS


def compare(name: str, folder: Path, thread_counts: Sequence[int], rounds: int) -> bool:
    """Whether the logits agree."""
    chosen, file = MODELS[name], folder / f"{name}.gguf"
    model = _build(chosen, folder / name)
    if not file.exists():
        write_gguf(model, unfinished := file.with_suffix(".part"))
        unfinished.rename(file)
    prompt = np.random.default_rng(0).integers(model.config.vocab_size, size=PROMPT).tolist()
    rows, differences = [], []
    with closing(Llama(file)) as llama:
        ours = _generators(model, prompt, chosen.is_compiled)
        everyone = ours + [partial(llama.generate, prompt, TOKENS, flash=f) for f in (False, True)]
        for threads in thread_counts:
            logits = [generate(threads)[1] for generate in everyone]  # this compiles
            differences += [np.linalg.norm(y - logits[0]) / np.linalg.norm(y) for y in logits]
            runs = [
                [Timing(PROMPT, generate(threads)[0]) for generate in everyone]
                for _ in range(rounds)
            ]
            for phase, goal in ("prompt", chosen.prompt_goal), ("decoding", chosen.decoding_goal):
                rates = np.max([[getattr(t, f"{phase}_rate") for t in run] for run in runs], axis=0)
                our_rate, their_rate = rates[: len(ours)].max(), rates[len(ours) :].max()
                ratio = our_rate / their_rate
                figures = f"{our_rate:.1f}", f"{their_rate:.1f}", f"{ratio:.2f}", f"{goal}"
                rows.append([str(threads), phase, *figures, _verdict(ratio >= goal)])
    agrees = all(difference < _MOST_DIFFERENCE for difference in differences)
    say(f"{name}: the logits differ by {max(differences):.3f}{'' if agrees else ', WRONG'}")
    say_table(_HEADINGS, rows, _HEADINGS[2:-1])
    return agrees


def _build(chosen: Model, checkpoint: Path) -> Any:
    if not chosen.is_loaded:
        return models.quantized(chosen.config())
    if not (checkpoint / "config.json").exists():
        models.write_checkpoint(chosen.config(), checkpoint)
    found = models.measure_loading(checkpoint)
    rate, most = found.size / found.seconds, 1.25 * found.size + 1e9
    say(
        f"{checkpoint.name}: {found.size / 1e9:.2f} GB load at {rate / 1e6:.0f} MB/s"
        f" ({_verdict(rate >= _LOADING_GOAL)}), and peak at {found.peak / 1e9:.2f} GB"
        f" ({_verdict(found.peak < most)})"
    )
    return models.loaded(checkpoint)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "SHORT"


def _generators(model: Any, prompt: list[int], is_compiled: bool) -> list[Generate]:
    plain = model.forward

    def generate(threads: int, forward: Any, **options: Any) -> tuple[list[float], Array]:
        torch.set_num_threads(threads)
        model.forward, clock = forward, Clock()
        options |= {"do_sample": False, "eos_token_id": None, "max_new_tokens": TOKENS}
        options |= {"output_logits": True, "return_dict_in_generate": True}
        with torch.inference_mode():
            output = model.generate(torch.tensor([prompt]), streamer=clock, **options)
        return clock.times, output.logits[0][0].numpy()

    generators: list[Generate] = [partial(generate, forward=plain)]
    if is_compiled:
        compiled = torch.compile(plain, fullgraph=True, dynamic=False)
        generators.append(partial(generate, forward=compiled, cache_implementation="static"))
    return generators


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
