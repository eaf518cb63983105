"""Run every linear layer of SmolLM2-135M-Instruct in three formats, and check each against float64.

Needs the `examples` extra, and downloads the model (270 MB) on first use.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download

import tilewright as tw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = ("bf16", "mxfp8_e4m3", "mxfp4")
BATCHES = (1, 32)  # one token, as in decoding, and a short prompt


def errors(x: np.ndarray, w: tw.Weights) -> tuple[float, float]:
    """The relative error in the Frobenius norm, and the worst element's error over its bound."""
    exact_x, exact_w = x.astype(np.float64), w.dequantize().astype(np.float64)
    expected = exact_x @ exact_w.T
    error = np.abs(tw.linear(x, w) - expected)
    bound = 4 * w.shape[1] * (2.0**-24 * (np.abs(exact_x) @ np.abs(exact_w).T) + 2.0**-149)
    return np.linalg.norm(error) / np.linalg.norm(expected), (error / bound).max()


def main() -> int:
    random = np.random.default_rng(0)
    sizes = dict.fromkeys(FORMATS, 0)
    found = {format: [] for format in FORMATS}
    with tw.open(hf_hub_download(MODEL, "model.safetensors")) as checkpoint:
        # The embedding counts: this model uses it as its output layer too.
        names = [name for name in checkpoint if len(checkpoint.shape(name)) == 2]
        for name in names:
            values = checkpoint.load(name).dequantize()
            inputs = [random.standard_normal((m, values.shape[1]), np.float32) for m in BATCHES]
            for format in FORMATS:
                w = tw.quantize(values, format)
                sizes[format] += w.nbytes
                found[format] += [errors(x, w) for x in inputs]

    print(f"{len(names)} linear layers of {MODEL}. The worst of each, against float64:")
    print(f"{'format':12}{'weights':>8}{'relative error':>17}{'error / bound':>17}")
    for format in FORMATS:
        relative, of_bound = np.max(found[format], axis=0)
        print(f"{format:12}{sizes[format] / 1e6:5.0f} MB{relative:17.1e}{of_bound:17.2%}")
    relative, of_bound = np.max(list(found.values()), axis=(0, 1))
    return 0 if relative < 1e-5 and of_bound <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
