"""Measure what each way of rounding costs SmolLM2-135M-Instruct, in KL divergence and perplexity.

Needs the `examples` extra, and downloads the model (270 MB) on first use.
"""

import argparse
import copy
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright as tw
from tilewright.torch import measure_quality, quantize_

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDINGS = ["nearest", "search", "gptq"]
LENGTH = 512  # tokens in a batch


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path, help="a text file")
    parser.add_argument("--formats", nargs="+", default=["mxfp4", "nvfp4"])
    parser.add_argument("--roundings", nargs="+", default=ROUNDINGS, choices=ROUNDINGS)
    arguments = parser.parse_args()
    try:
        for format in arguments.formats:
            tw.quantize([[0.0]], format)
        arguments.calibration = arguments.calibration.read_text("utf-8")
    except (tw.Error, OSError, UnicodeError) as error:
        parser.error(str(error))
    if not arguments.calibration.strip():
        parser.error("the calibration file holds no text")
    return arguments


def batches(tokenizer, text: str, count: int) -> tuple[torch.Tensor, ...]:
    tokens = tokenizer(" ".join(text.split()), return_tensors="pt").input_ids
    return tokens.split(LENGTH, dim=1)[:count]


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    original = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    text = batches(tokenizer, f"{topics['objects']} {topics['execmodel']}", 4)
    options = {
        "nearest": {},
        "search": {"search_scales": True},
        "gptq": {"calibration": batches(tokenizer, arguments.calibration, 8)},
    }
    for format in arguments.formats:
        for rounding in arguments.roundings:
            model, start = copy.deepcopy(original), time.process_time()
            quantize_(model, format, **options[rounding])
            seconds = time.process_time() - start
            quality = measure_quality(model, original, text)
            print(f"{format:10} {rounding:8} {seconds:3.0f} s of CPU  {quality}", flush=True)


if __name__ == "__main__":
    main()
