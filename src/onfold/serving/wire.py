"""The bodies of requests and responses."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from onfold.core.texts import Text

_Pair = Annotated[list[str], Field(min_length=1, max_length=2)]


class LabelScore(BaseModel):
    label: str
    score: float


class Problem(BaseModel):
    error: str
    error_type: str


class NamedPair(BaseModel):
    text: str
    text_pair: str | None = None


class Parameters(BaseModel):
    top_k: Annotated[int, Field(ge=1)] | None = None
    function_to_apply: Literal["sigmoid", "softmax", "none"] | None = None


class InferenceRequest(BaseModel):
    """The Hugging Face Inference API: a list is a batch."""

    inputs: str | NamedPair | list[str | NamedPair]
    parameters: Parameters | None = None

    def texts(self) -> list[Text | dict[str, str]]:
        entries = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        return [entry if isinstance(entry, str) else entry.model_dump() for entry in entries]


class PredictRequest(BaseModel):
    """Text Embeddings Inference: a list of two strings is one pair, and a list of lists is a batch."""

    inputs: str | _Pair | list[_Pair]
    raw_scores: bool = False
    truncate: bool | None = None

    @property
    def is_batch(self) -> bool:
        return isinstance(self.inputs, list) and all(isinstance(entry, list) for entry in self.inputs)

    def texts(self) -> list[Any]:
        entries = self.inputs if self.is_batch else [self.inputs]
        return [entry[0] if isinstance(entry, list) and len(entry) == 1 else entry for entry in entries]
