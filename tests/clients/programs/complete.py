"""Streams a completion with the SDK named, and prints each piece as it arrives."""

import sys

PROMPT = {"model": "any", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}


def from_openai():
    import openai

    for piece in openai.OpenAI().chat.completions.create(**PROMPT, stream=True):
        yield piece.choices[0].delta.content


def from_anthropic():
    import anthropic

    with anthropic.Anthropic().messages.stream(**PROMPT) as stream:
        yield from stream.text_stream


for text in {"openai": from_openai, "anthropic": from_anthropic}[sys.argv[1]]():
    print(text, end="", flush=True)
