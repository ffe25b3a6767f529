from functools import cache

import pytest

from keepwarm.engine.runtimes.llama.native import checked, llama
from keepwarm.engine.runtimes.llama.prompt.chat import Template
from keepwarm.engine.runtimes.llama.prompt.prompter import Prompter
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary


@cache
def load_vocabulary(path):
    params = llama.llama_model_default_params()
    params.vocab_only = True
    return checked(llama.llama_model_load_from_file(bytes(path), params))


@pytest.fixture(scope="session")
def prompter_for():
    @cache
    def build(path, template=""):
        chat_template = Template(load_vocabulary(path), template)
        vocabulary = Vocabulary(load_vocabulary(path), chat_template.source)
        return Prompter(chat_template, vocabulary), vocabulary

    return build
