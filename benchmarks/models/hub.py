"""A model's files by its name. huggingface_hub downloads them once, and keeps them."""

from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer


def weights_file(name: str) -> str:
    return hf_hub_download(name, "model.safetensors")


def onnx_file(name: str) -> str:
    return hf_hub_download(name, "onnx/model.onnx")


def tokenizer_of(name: str) -> CompiledTokenizer:
    """It leaves each text at its natural length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.padding = None
    return tokenizer.compile()
