"""What a network needs of an encoder, whichever family it is from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from model.batching.packing import Packed
from model.encoder.attention import Pal
from model.utils.settings import Settings


class BertShape(Settings):
    """An encoder's sizes, under the names of the Hub's `config.json`."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"
    pad_token_id: int | None = 0
    position_offset: int = 0
    """The first token's position. RoBERTa counts on from its padding token's id."""
    has_pooler: bool = True
    transformers_config: dict[str, Any] | None = None
    """Given only for an encoder that runs through transformers."""
    final_norm: str | None = None
    """The module of a pre-norm encoder that normalises its last layer's states, and here every other layer's too."""

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings - self.position_offset


class Encoder(Protocol):
    """An `nn.Module` from packed tokens to packed states."""

    shape: BertShape

    def __call__(
        self,
        tokens: Packed,
        top: Sequence[nn.Module] = (),
        pal: Pal | None = None,
        first_only: bool = False,
        depth: int | None = None,
        above: tuple[int, Tensor] | None = None,
    ) -> list[Tensor]:
        """The output of each of the lowest `depth` layers, shaped (tokens, width).

        Args:
            tokens: The sequences to encode.
            top: A task's own layers, which replace the highest of the layers that are run.
            pal: A task's projected attention layers, which run beside every layer.
            first_only: Compute the last layer only at each sequence's first token, giving (sequences, width).
            depth: The number of layers to run. Left out, it is all of them.
            above: A number of layers and their output, to start from. Only the later layers' outputs are returned.
        """

    def stages(self) -> list[nn.Module]:
        """The embeddings, then each layer from the lowest. Empty if layers can't be frozen or copied one by one."""

    def word_embeddings(self) -> nn.Embedding | None:
        """The table of word vectors, if it may be given sparse gradients."""

    def pool(self, first_states: Tensor) -> Tensor:
        """The pretrained pooler, on states shaped (sequences, width). It needs `shape.has_pooler`."""

    def children(self) -> Iterator[nn.Module]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any: ...
