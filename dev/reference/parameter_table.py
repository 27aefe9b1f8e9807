"""A PyTorch model's parameters under the names, and in the order, of llmc/model/parameter_rows.h."""

from torch import Tensor

from dev.reference.gpt2 import Gpt2
from dev.reference.llama import Llama

Model = Gpt2 | Llama

# A row's name is its module's, and then "w" for a weight or "b" for a bias.
BLOCK_MODULES = {
    "qkv": "qkv",
    "query": "q",
    "key": "k",
    "value": "v",
    "attention_out": "attproj",
    "mlp_in": "fc",
    "gate": "gate",
    "up": "up",
    "mlp_out": "fcproj",
    "norm1": "ln1",
    "query_norm": "qnorm",
    "key_norm": "knorm",
    "norm2": "ln2",
}


def table_of(model: Model) -> dict[str, Tensor]:
    rows: dict[str, Tensor] = {"wte": model.token_embedding}
    if isinstance(model, Gpt2):
        rows["wpe"] = model.position_embedding
    for layer, block in enumerate(model.blocks):
        for name, parameter in sorted(block.named_parameters(), key=lambda named: -named[1].dim()):
            module, kind = name.split(".")
            rows[f"{BLOCK_MODULES[module]}{kind[0]}.{layer}"] = parameter
    rows |= {f"lnf{kind[0]}": parameter for kind, parameter in model.final_norm.named_parameters()}
    if isinstance(model, Llama) and not model.config.tied:
        rows["head"] = model.head
    return rows
