"""The contents of a campaign's campaign.json."""

# ruff: noqa: RUF009 (stored_as returns a dataclass field)

from __future__ import annotations

from dataclasses import dataclass

from axtwin.studies.common.records import WorkloadRecord, stored_as

# The weights of convolution and dense layers; any bias; the rest, such as a batch norm's scales.
ROLES = ("weight", "bias", "other")


@dataclass(frozen=True)
class TensorRecord:
    name: str = stored_as("name")
    layer: str = stored_as("layer")
    role: str | None = stored_as("role", is_optional=True)  # absent in format version 1
    shape: list[int] = stored_as("shape", None)
    first_step: int | None = stored_as("step", None)  # the first step that reads the tensor

    @property
    def role_group(self) -> str:
        """One of `ROLES`. Without a stored role, the name and the shape decide."""
        role = self.name.rpartition(".")[2] if self.role is None else self.role
        if len(self.shape) > 1 and (role == "weight" or (self.role is None and role != "bias")):
            return "weight"
        return "bias" if role.endswith("bias") else "other"


@dataclass(frozen=True, kw_only=True)
class CampaignRecord(WorkloadRecord):
    design: str = stored_as("design")  # list, exhaustive, sample or sweep
    population_size: int | None = stored_as("population")
    sampling_weights: dict[str, float] | None = stored_as("weights")  # by tensor
    confidence: float = stored_as("confidence")
    seed: int = stored_as("seed")
    predictor_metric: str | None = stored_as("predict")
    has_layer_outputs: bool = stored_as("shows_layers")
    tensors: list[TensorRecord] = stored_as("tensors")
    step_names: list[str] = stored_as("steps")
