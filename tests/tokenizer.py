"""Real tokenizers from the Hugging Face Hub, to judge estimates by."""

import os
from collections.abc import Callable
from functools import cache

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
MULTILINGUAL_BERT = "google-bert/bert-base-multilingual-cased"
# These two are byte-level with next to no Korean vocabulary: a syllable takes two or three tokens.
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"


@cache
def real_counter(name: str) -> Callable[[str], int]:
    """Count tokens as the model `name` does, without its special tokens.

    If the tokenizer cannot be downloaded the test is skipped, or fails when CI=true.
    """
    try:
        path = hf_hub_download(name, "tokenizer.json")
    except OSError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"cannot download the tokenizer of {name}: {error}")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.truncation = None
    compiled = tokenizer.compile()
    return lambda text: len(compiled.encode(text, add_special_tokens=False).ids)
