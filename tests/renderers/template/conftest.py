import pytest

from tests.support.gateway import load_model
from tests.support.vocabulary import write_tiktoken_model


@pytest.fixture(scope="package")
def tokenizer(tmp_path_factory):
    return load_model(write_tiktoken_model(tmp_path_factory.mktemp("model"))).tokenizer
