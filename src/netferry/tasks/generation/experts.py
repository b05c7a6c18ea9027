"""Mixtures of experts, in a form that has no size which depends on the routing."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

NOTE = "Every expert is computed for every token, so it runs no faster than a dense model with as many weights."


def holds_experts(part: Any) -> bool:
    """transformers gives these attributes to each module that keeps its experts' weights in one tensor."""
    return all(hasattr(part, name) for name in ("has_gate", "has_bias", "is_transposed", "down_proj")) and not getattr(
        part, "has_post_expert_norm", False
    )


def all_experts(part: Any, rows: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """Stands in for the module's `forward`. An expert that a row did not choose gets a share of 0."""

    def projected(x: torch.Tensor, name: str, expert: int) -> torch.Tensor:
        weight, bias = getattr(part, name)[expert], getattr(part, f"{name}_bias")[expert] if part.has_bias else None
        return functional.linear(x, weight.T if part.is_transposed else weight, bias)

    def result(expert: int) -> torch.Tensor:
        inner = projected(rows, "gate_up_proj" if part.has_gate else "up_proj", expert)
        own = projected(part._apply_gate(inner) if part.has_gate else part.act_fn(inner), "down_proj", expert)
        return own * (shares * (chosen == expert)).sum(-1, keepdim=True)

    return sum(map(result, range(1, len(part.down_proj))), result(0))
