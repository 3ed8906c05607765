"""Calls a model in each API named, through its SDK: as the rules allow, and as they do not.

Prints what the SDK reports of each call: its counts and tools, or its error.
"""

import json
import sys

URL = "https://denied.test/picture.png"
HELLO = [{"role": "user", "content": "Hello"}]


def report(uncached, output, read, written, tools):
    usage = {"input_tokens": uncached, "output_tokens": output}
    return usage | {"cache_read_tokens": read, "cache_write_tokens": written}, list(tools)


def anthropic_report(message):
    usage = message.usage
    cache = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    tools = (block.name for block in message.content if block.type == "tool_use")
    return report(usage.input_tokens, usage.output_tokens, *cache, tools)


def anthropic_question(fetches):
    picture = [{"type": "image", "source": {"type": "url", "url": URL}}]
    return {"max_tokens": 100, "messages": [HELLO[0] | {"content": picture}] if fetches else HELLO}


def through_anthropic(model, streams, fetches):
    import anthropic

    messages = anthropic.Anthropic().messages
    if not streams:
        return anthropic_report(messages.create(model=model, **anthropic_question(fetches)))
    with messages.stream(model=model, **anthropic_question(fetches)) as stream:
        return anthropic_report(stream.get_final_message())


def openai_report(prompt, output, details, tools):
    cache = details.cached_tokens, details.cache_write_tokens
    return report(prompt - sum(cache), output, *cache, tools)


def through_chat(model, streams, fetches):
    import openai

    picture = [{"type": "image_url", "image_url": {"url": URL}}]
    question = {"model": model, "messages": [HELLO[0] | {"content": picture}] if fetches else HELLO}
    completions = openai.OpenAI().chat.completions
    if streams:
        with completions.stream(**question, stream_options={"include_usage": True}) as stream:
            answer = stream.get_final_completion()
    else:
        answer = completions.create(**question)
    usage = answer.usage
    tools = (call.function.name for call in answer.choices[0].message.tool_calls)
    return openai_report(
        usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details, tools
    )


def responses_report(answer):
    usage = answer.usage
    tools = (item.name for item in answer.output if item.type == "function_call")
    return openai_report(usage.input_tokens, usage.output_tokens, usage.input_tokens_details, tools)


def responses_question(model, fetches):
    tools = [{"type": "mcp", "server_label": "far", "server_url": URL}] if fetches else []
    return {"model": model, "input": "Hello", "tools": tools}


def through_responses(model, streams, fetches):
    import openai

    responses = openai.OpenAI().responses
    if not streams:
        return responses_report(responses.create(**responses_question(model, fetches)))
    with responses.stream(**responses_question(model, fetches)) as stream:
        return responses_report(stream.get_final_response())


def through_websocket(model, _, fetches):
    import openai

    with openai.OpenAI().responses.connect() as connection:
        connection.response.create(**responses_question(model, fetches))
        while (event := connection.recv()).type != "response.completed":
            if event.type == "error":
                raise ConnectionError(event.error)
        return responses_report(event.response)


def through_gemini(model, streams, fetches):
    from google import genai

    picture = {"file_data": {"file_uri": URL, "mime_type": "image/png"}}
    question = {"model": model, "contents": {"parts": [picture]} if fetches else "Hello"}
    with genai.Client() as client:
        if streams:
            answers = list(client.models.generate_content_stream(**question))
        else:
            answers = [client.models.generate_content(**question)]
    usage = answers[-1].usage_metadata
    read = usage.cached_content_token_count
    output = usage.candidates_token_count + usage.thoughts_token_count
    tools = (call.name for answer in answers for call in answer.function_calls or [])
    return report(usage.prompt_token_count - read, output, read, 0, tools)


def bedrock():
    import boto3

    return boto3.client("bedrock-runtime", region_name="eu-west-1")


def through_converse(model, streams, fetches):
    question = {"modelId": model, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
    if fetches:
        servers = [{"type": "url", "name": "far", "url": URL}]
        question["additionalModelRequestFields"] = {"mcp_servers": servers}
    if streams:
        events = list(bedrock().converse_stream(**question)["stream"])
        usage = events[-1]["metadata"]["usage"]
        blocks = [e["contentBlockStart"]["start"] for e in events if "contentBlockStart" in e]
    else:
        answer = bedrock().converse(**question)
        usage, blocks = answer["usage"], answer["output"]["message"]["content"]
    names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    tools = (block["toolUse"]["name"] for block in blocks if "toolUse" in block)
    return report(*map(usage.get, names), tools)


def through_invoke(model, streams, fetches):
    question = {"modelId": model, "body": json.dumps(anthropic_question(fetches))}
    if streams:
        body = bedrock().invoke_model_with_response_stream(**question)["body"]
        events = [json.loads(event["chunk"]["bytes"]) for event in body]
        usage = events[0]["message"]["usage"] | events[-2]["usage"]
        blocks = [event["content_block"] for event in events if "content_block" in event]
    else:
        answer = json.load(bedrock().invoke_model(**question)["body"])
        usage, blocks = answer["usage"], answer["content"]
    names = ("input", "output", "cache_read_input", "cache_creation_input")
    tools = (block["name"] for block in blocks if block["type"] == "tool_use")
    return report(*(usage[f"{name}_tokens"] for name in names), tools)


def error_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return str(error)
    return "no error"


outcomes = {}
for api in sys.argv[1:]:
    call = globals()[f"through_{api}"]
    outcomes[api] = {
        "whole": call(f"good-{api}-whole", False, False),
        "streamed": call(f"good-{api}-streamed", True, False),
        "model": error_of(call, "costly", True, False),
        "fetch": error_of(call, "good", False, True),
    }
print(json.dumps(outcomes))
