"""Generate text with SmolLM2-135M-Instruct in several formats, beside plain torch.

Needs the `examples` extra, and downloads the model (270 MB) on first use.
"""

import argparse
import copy
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright as tw
from tilewright.torch import QuantizedLinear, measure_quality, quantize_
from tilewright.torch.generation import Clock, Timing

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAIN = {"torch f32": torch.float32, "torch bf16": torch.bfloat16, "torch f16": torch.float16}
FORMATS = ["bf16", "fp8_e4m3", "mxfp8_e4m3", "mxfp6_e2m3", "nvfp4", "mxfp4", "mxfp4:mxint8"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=FORMATS, metavar="WEIGHTS[:ACTIVATIONS]")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--text", type=Path, help="for quality; by default, Python's manual")
    parser.add_argument("--text-tokens", type=int, default=2048, help="how much of it to read")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="keep the best of so many times")
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.text_tokens) < 2:
        parser.error("--tokens and --text-tokens must be at least 2")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    try:  # now, and not after the slow runs of plain torch
        for label in arguments.formats:
            for format in label.split(":", 1):
                tw.quantize([[0.0]], format)
        manual = f"{topics['objects']} {topics['execmodel']}"
        arguments.text = arguments.text.read_text("utf-8") if arguments.text else manual
    except (tw.Error, OSError, UnicodeError) as error:
        parser.error(str(error))
    return arguments


def generate(model, prompt, count: int) -> tuple[torch.Tensor, float]:
    """The likeliest tokens, and how many came a second once the prompt had been read."""
    clock = Clock()
    tokens = model.generate(
        **prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False, streamer=clock
    )
    return tokens[0, -count:], Timing(prompt.input_ids.shape[1], clock.times).decoding_rate


def linear_layers(model) -> list:
    """All but lm_head, which shares its weight with the embedding and is not swapped."""
    return [m for m in model.model.modules() if isinstance(m, torch.nn.Linear | QuantizedLinear)]


def megabytes(layers: list) -> float:
    held = [m.weights if isinstance(m, QuantizedLinear) else m.weight for m in layers]
    return sum(weights.nbytes for weights in held) / 1e6


def time_layers(layers: list) -> float:
    """Seconds for one token to pass them all."""
    calls = [(m, torch.randn(1, 1, m.in_features, dtype=m.weight.dtype)) for m in layers]
    start = time.perf_counter()
    for layer, x in calls:
        layer(x)
    return time.perf_counter() - start


@torch.inference_mode()
def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    original = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    sample = tokenizer(" ".join(arguments.text.split()), return_tensors="pt").input_ids
    batches = sample[:, : arguments.text_tokens].split(512, dim=1)

    models, qualities = {}, {}
    for label in [*PLAIN, *arguments.formats]:
        model = models[label] = copy.deepcopy(original)
        if label in PLAIN:
            for parameter in model.parameters():  # the rotary frequencies must stay float32
                parameter.data = parameter.data.to(PLAIN[label])
        else:
            quantize_(model, *label.split(":"))
            qualities[label] = quality = measure_quality(model, original, batches)
        tokens, _ = generate(model, prompt, arguments.tokens)
        print(f"{label}: {tokenizer.decode(tokens)!r}", flush=True)

    speeds, seconds = dict.fromkeys(models, 0.0), dict.fromkeys(models, float("inf"))
    for _ in range(arguments.rounds):  # in turn, so that a busy moment is not one model's alone
        for label, model in models.items():
            speeds[label] = max(speeds[label], generate(model, prompt, arguments.tokens)[1])
            seconds[label] = min(seconds[label], time_layers(linear_layers(model)))

    fastest = min(PLAIN, key=seconds.get)
    print(f"\nThreads: {arguments.threads}. Quality is over {quality.tokens} tokens,", end=" ")
    print(f"on which the float model's perplexity is {quality.reference_perplexity:.2f}.")
    print(f"Weights and times are of the {len(linear_layers(original))} layers, for one token.")
    headings = f"{'tokens/s':>9}{'KL':>7}{'perplexity':>12}{'weights':>10}{'time':>11}"
    print(f"{'':14}{headings}  against {fastest}")
    for label, model in models.items():
        found = qualities.get(label)
        loss = f"{found.kl_divergence:7.3f}{found.perplexity:12.2f}" if found else ""
        print(
            f"{label:14}{speeds[label]:9.1f}{loss:19}{megabytes(linear_layers(model)):7.0f} MB"
            f"{seconds[label] * 1e3:8.1f} ms{seconds[fastest] / seconds[label]:7.2f}x"
        )
    if "bf16" not in models:
        return 0
    # The checkpoint is stored in bf16, so only the order of the float32 sums differs.
    expected = original(batches[0]).logits
    difference = (models["bf16"](batches[0]).logits - expected).norm() / expected.norm()
    print(f"With bf16 weights the logits differ from torch's by {difference:.1e} of their norm.")
    return 0 if difference < 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
