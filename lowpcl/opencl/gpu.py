"""The tuned products for GPUs."""

from .strategy import Strategy

GPU_STRATEGIES: tuple[Strategy, ...] = ()
