"""How far quantizing moved a language model's predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tilewright.errors import Error
from tilewright.torch.batches import Batch, Batches, checked_batches, evaluating

_POSITIONS = 128  # compared at a time, since each has a logit for the whole vocabulary


@dataclass(frozen=True)
class Quality:
    """What `measure_quality` found."""

    __module__ = "tilewright.torch"  # pickles name the public path
    kl_divergence: float  # of the model's predictions from the reference's, in nats a token
    perplexity: float
    reference_perplexity: float
    tokens: int

    def __str__(self) -> str:
        return (
            f"KL {self.kl_divergence:.3f}, perplexity {self.perplexity:.2f} "
            f"against {self.reference_perplexity:.2f}, on {self.tokens} tokens"
        )


def measure_quality(model: nn.Module, reference: nn.Module, batches: Batches) -> Quality:
    """Compare two causal language models on the same text.

    Each batch is token ids [sequences, length], or a dict with `input_ids`. Positions where its
    `attention_mask` is 0 are left out.
    """
    for what, value in ("model", model), ("reference", reference):
        if not isinstance(value, nn.Module):
            raise Error(f"{what} must be a torch.nn.Module, not {type(value).__name__}")
    divergences, losses, reference_losses = [], [], []
    with evaluating(model), evaluating(reference):
        for batch in checked_batches("batches", batches):
            ids = _token_ids(batch)
            logits, expected = _logits(model, batch, ids), _logits(reference, batch, ids)
            if logits.shape != expected.shape:
                sizes = f"{logits.shape[1]} and {expected.shape[1]}"
                raise Error(f"the models' vocabularies differ: they have {sizes} tokens")
            is_text = torch.ones_like(ids, dtype=torch.bool) if batch.mask is None else batch.mask
            has_next = is_text & is_text.roll(-1, 1)
            has_next[:, -1] = False
            next_ids, has_next = ids.roll(-1, 1).flatten().cpu(), has_next.flatten().cpu()
            for rows in is_text.flatten().nonzero()[:, 0].cpu().split(_POSITIONS):
                log_q, log_p = (each[rows].float().log_softmax(-1) for each in (logits, expected))
                terms = torch.where(log_p.isneginf(), 0, log_p.exp() * (log_p - log_q))
                divergences.append(terms.sum(-1))
                chosen = torch.arange(len(rows))[has_next[rows]], next_ids[rows][has_next[rows]]
                losses.append(-log_q[chosen])
                reference_losses.append(-log_p[chosen])
    if not sum(map(len, losses)):
        raise Error("batches must hold a sequence of at least 2 tokens")
    return Quality(
        kl_divergence=torch.cat(divergences).mean().clamp(min=0).item(),  # rounding may go below
        perplexity=torch.cat(losses).mean().exp().item(),
        reference_perplexity=torch.cat(reference_losses).mean().exp().item(),
        tokens=sum(map(len, divergences)),
    )


def _token_ids(batch: Batch) -> Tensor:
    ids = batch.args[0] if batch.args else batch.kwargs.get("input_ids")
    if not isinstance(ids, Tensor) or ids.ndim != 2 or ids.dtype not in (torch.int32, torch.int64):
        raise Error(f"{batch.name} must be token ids [sequences, length], or have such input_ids")
    if batch.mask is not None and batch.mask.shape != ids.shape:
        raise Error(f"{batch.name} has an attention_mask of another shape than its input_ids")
    return ids


def _logits(model: nn.Module, batch: Batch, ids: Tensor) -> Tensor:
    """One row for each position."""
    output = batch.run(model)
    logits = getattr(output, "logits", output)
    if not isinstance(logits, Tensor) or logits.shape[:-1] != ids.shape:
        raise Error(f"{type(model).__name__} does not give logits for each token")
    return logits.flatten(0, 1).cpu()
