/*
 * The providers' keys do not clash, so the tree need not know whose answer it reads.
 *
 * A budget rests on these counts, and the agent steers both what the model writes and what the
 * provider echoes of the request. So every path is spelt out from the root, and none leads into
 * text, arguments, a tool's result, `metadata`, `tools` or `instructions`.
 */
#include "proxy/action/answer_keys.h"

#include "proxy/action/model_answer.h"

/* clang-format off */
#define VALUE(name, meaning) {.key = (name), .id = (meaning)}
#define OBJECT(name, meaning, list) {.key = (name), .id = (meaning), .members = (list)}
#define PATH(name, list) OBJECT(name, KEY_PATH, list)
#define TEXT(name) {.key = (name), .id = KEY_TEXT, .take = JSON_TAKE_PIECES}
#define ARGUMENTS(name, meaning) \
    {.key = (name), .id = (meaning), .take = JSON_TAKE_TEXT, .keep = MODEL_ARGUMENTS_KEPT}
#define END {.key = NULL}

/* Usage. */

static const struct json_node input_details[] = {
    VALUE("cached_tokens", COUNT_READ_OF_INPUT),
    VALUE("cache_write_tokens", COUNT_WRITTEN_OF_INPUT),
    END,
};

static const struct json_node iteration[] = {
    VALUE("input_tokens", COUNT_INPUT),
    VALUE("output_tokens", COUNT_OUTPUT),
    VALUE("cache_read_input_tokens", COUNT_READ),
    VALUE("cache_creation_input_tokens", COUNT_WRITTEN),
    END,
};

static const struct json_node usage[] = {
    /* Anthropic and Responses, and Bedrock in its own spelling. */
    {.key = "input_tokens", .alias = "inputTokens", .id = COUNT_INPUT},
    {.key = "output_tokens", .alias = "outputTokens", .id = COUNT_OUTPUT},
    {.key = "total_tokens", .alias = "totalTokens", .id = COUNT_TOTAL},
    {.key = "cache_read_input_tokens", .alias = "cacheReadInputTokens", .id = COUNT_READ},
    VALUE("cache_creation_input_tokens", COUNT_WRITTEN),
    OBJECT("iterations", KEY_ITERATION, iteration),
    PATH("input_tokens_details", input_details),
    PATH("input_token_details", input_details),
    VALUE("cacheWriteInputTokens", COUNT_WRITTEN),
    VALUE("cacheReadInputTokenCount", COUNT_READ),
    VALUE("cacheWriteInputTokenCount", COUNT_WRITTEN),
    /* Chat and embeddings, and what compatible providers add. */
    VALUE("prompt_tokens", COUNT_PROMPT),
    VALUE("completion_tokens", COUNT_OUTPUT),
    PATH("prompt_tokens_details", input_details),
    VALUE("prompt_cache_hit_tokens", COUNT_READ_OF_INPUT),
    VALUE("cached_tokens", COUNT_READ_OF_INPUT),
    /* Gemini's interactions. */
    VALUE("total_input_tokens", COUNT_PROMPT),
    VALUE("total_output_tokens", COUNT_OUTPUT),
    VALUE("total_thought_tokens", COUNT_THOUGHTS),
    VALUE("total_cached_tokens", COUNT_READ_OF_INPUT),
    VALUE("total_tool_use_tokens", COUNT_TOOL_PROMPT),
    END,
};

static const struct json_node only_usage[] = {PATH("usage", usage), END};

static const struct json_node gemini_usage[] = {
    VALUE("promptTokenCount", COUNT_PROMPT),
    VALUE("candidatesTokenCount", COUNT_OUTPUT),
    VALUE("totalTokenCount", COUNT_TOTAL),
    VALUE("thoughtsTokenCount", COUNT_THOUGHTS),
    VALUE("cachedContentTokenCount", COUNT_READ_OF_INPUT),
    VALUE("toolUsePromptTokenCount", COUNT_TOOL_PROMPT),
    END,
};

static const struct json_node bedrock_metrics[] = {
    VALUE("inputTokenCount", COUNT_INPUT),
    VALUE("outputTokenCount", COUNT_OUTPUT),
    VALUE("cacheReadInputTokenCount", COUNT_READ),
    VALUE("cacheWriteInputTokenCount", COUNT_WRITTEN),
    END,
};

/* The content blocks of Anthropic and Bedrock. */

static const struct json_node only_text[] = {TEXT("text"), END};

static const struct json_node reasoning[] = {TEXT("text"), PATH("reasoningText", only_text), END};

static const struct json_node tool_use[] = {
    VALUE("name", KEY_CALL_NAME),
    VALUE("toolUseId", KEY_CALL_ID),
    ARGUMENTS("input", KEY_ARGUMENTS),
    END,
};

static const struct json_node block[] = {
    VALUE("type", KEY_CALL_TYPE),
    VALUE("id", KEY_CALL_ID),
    VALUE("name", KEY_CALL_NAME),
    ARGUMENTS("input", KEY_ARGUMENTS),
    TEXT("text"),
    TEXT("thinking"),
    OBJECT("toolUse", KEY_TOOL_USE, tool_use),
    PATH("reasoningContent", reasoning),
    END,
};

static const struct json_node tool_use_delta[] = {ARGUMENTS("input", KEY_FRAGMENT), END};

static const struct json_node block_delta[] = {
    VALUE("type", KEY_PATH),
    TEXT("text"),
    TEXT("thinking"),
    TEXT("content"),
    ARGUMENTS("partial_json", KEY_FRAGMENT),
    ARGUMENTS("arguments", KEY_FRAGMENT), /* in Gemini's interactions */
    VALUE("stop_reason", KEY_STOP_REASON),
    PATH("toolUse", tool_use_delta),
    PATH("reasoningContent", reasoning),
    END,
};

static const struct json_node only_blocks[] = {OBJECT("content", KEY_LISTED_BLOCK, block), END};

static const struct json_node anthropic_message[] = {
    OBJECT("content", KEY_LISTED_BLOCK, block),
    PATH("usage", usage),
    END,
};

/* Amazon's own models wrap each event of `converse-stream` in its name. */
static const struct json_node bedrock_event[] = {
    VALUE("contentBlockIndex", KEY_EVENT_INDEX),
    OBJECT("start", KEY_EVENT_BLOCK, block),
    OBJECT("delta", KEY_EVENT_DELTA, block_delta),
    END,
};

static const struct json_node titan_result[] = {
    TEXT("outputText"),
    VALUE("tokenCount", COUNT_OUTPUT),
    END,
};

/* The items of Responses, and the steps of Gemini's interactions. */

static const struct json_node item[] = {
    VALUE("type", KEY_CALL_TYPE),
    VALUE("id", KEY_ITEM_ID),
    VALUE("call_id", KEY_CALL_ID),
    VALUE("name", KEY_CALL_NAME),
    ARGUMENTS("arguments", KEY_ARGUMENTS), /* function, MCP, tool search */
    ARGUMENTS("input", KEY_ARGUMENTS),     /* custom */
    ARGUMENTS("action", KEY_ARGUMENTS),    /* shell, web search, computer */
    ARGUMENTS("actions", KEY_ARGUMENTS),   /* computer */
    ARGUMENTS("operation", KEY_ARGUMENTS), /* patch */
    ARGUMENTS("code", KEY_ARGUMENTS),      /* code interpreter */
    ARGUMENTS("queries", KEY_ARGUMENTS),   /* file search */
    PATH("content", only_text),
    PATH("summary", only_text),
    PATH("message", only_blocks), /* Bedrock's `output` is one object, with this key alone */
    END,
};

/* The choices of chat. */

static const struct json_node function[] = {
    VALUE("name", KEY_CALL_NAME),
    ARGUMENTS("arguments", KEY_FRAGMENT),
    ARGUMENTS("input", KEY_FRAGMENT),
    END,
};

static const struct json_node tool_call[] = {
    VALUE("index", KEY_CALL_INDEX),
    VALUE("id", KEY_CALL_ID),
    VALUE("type", KEY_CALL_TYPE),
    PATH("function", function),
    PATH("custom", function),
    END,
};

#define CHAT_MESSAGE(calls) {                                                           \
    {.key = "content", .id = KEY_TEXT, .take = JSON_TAKE_PIECES, .members = only_text}, \
    OBJECT("tool_calls", calls, tool_call),                                             \
    OBJECT("function_call", KEY_CALL, function),                                        \
    TEXT("reasoning_content"),                                                          \
    TEXT("reasoning"),                                                                  \
    TEXT("refusal"),                                                                    \
    END,                                                                                \
}

static const struct json_node chat_delta[] = CHAT_MESSAGE(KEY_CALL);
static const struct json_node chat_message[] = CHAT_MESSAGE(KEY_LISTED_CALL);

static const struct json_node choice[] = {
    VALUE("index", KEY_CHOICE_INDEX),
    PATH("delta", chat_delta),
    VALUE("finish_reason", KEY_STOP_REASON),
    PATH("message", chat_message),
    TEXT("text"),
    PATH("usage", usage),
    END,
};

/* The candidates of Gemini. */

static const struct json_node gemini_call[] = {
    VALUE("name", KEY_CALL_NAME),
    VALUE("toolType", KEY_CALL_NAME),
    VALUE("id", KEY_CALL_ID),
    ARGUMENTS("args", KEY_ARGUMENTS),
    ARGUMENTS("partialArgs", KEY_FRAGMENT),
    END,
};

static const struct json_node gemini_code[] = {ARGUMENTS("code", KEY_ARGUMENTS), END};

static const struct json_node gemini_part[] = {
    TEXT("text"),
    OBJECT("functionCall", KEY_CALL, gemini_call),
    OBJECT("toolCall", KEY_CALL, gemini_call),
    OBJECT("executableCode", KEY_NAMELESS_CALL, gemini_code),
    END,
};

static const struct json_node gemini_content[] = {PATH("parts", gemini_part), END};

static const struct json_node candidate[] = {
    PATH("content", gemini_content),
    VALUE("index", KEY_CHOICE_INDEX),
    VALUE("finishReason", KEY_STOP_REASON),
    END,
};

/* A whole answer, or an event. */

static const struct json_node response[] = {
    /* Responses. */
    VALUE("status", KEY_STATUS),
    OBJECT("output", KEY_OUTPUT_LIST, item),
    PATH("usage", usage),
    /* Gemini, as it answers a subscriber. */
    OBJECT("candidates", KEY_CHOICE, candidate),
    PATH("usageMetadata", gemini_usage),
    END,
};

static const struct json_node message[] = {
    VALUE("type", KEY_EVENT_TYPE),
    {.key = "delta", .id = KEY_EVENT_DELTA, .members = block_delta, .take = JSON_TAKE_PIECES},
    PATH("usage", usage),
    /* Anthropic. */
    VALUE("index", KEY_EVENT_INDEX),
    OBJECT("content_block", KEY_EVENT_BLOCK, block),
    OBJECT("content", KEY_LISTED_BLOCK, block),
    PATH("message", anthropic_message),
    /* Chat. */
    OBJECT("choices", KEY_CHOICE, choice),
    PATH("x_groq", only_usage),
    /* Responses. */
    VALUE("output_index", KEY_EVENT_INDEX),
    OBJECT("item", KEY_EVENT_BLOCK, item),
    OBJECT("output", KEY_OUTPUT_LIST, item),
    PATH("response", response),
    VALUE("stream_id", KEY_STREAM_ID),
    VALUE("status", KEY_STATUS),
    VALUE("status_code", KEY_STATUS),
    /* Gemini. */
    OBJECT("candidates", KEY_CHOICE, candidate),
    PATH("usageMetadata", gemini_usage),
    OBJECT("step", KEY_EVENT_BLOCK, item),
    OBJECT("steps", KEY_OUTPUT_LIST, item),
    OBJECT("interaction", KEY_LAST_COUNTS, response),
    /* Bedrock, and the forms that Nova, Llama and Titan have there. */
    VALUE("contentBlockIndex", KEY_EVENT_INDEX),
    OBJECT("start", KEY_EVENT_BLOCK, block),
    {.key = "stop_reason", .alias = "stopReason", .id = KEY_STOP_REASON},
    {.key = "bytes", .id = KEY_BASE64_MESSAGE, .take = JSON_TAKE_PIECES},
    OBJECT("amazon-bedrock-invocationMetrics", KEY_LAST_COUNTS, bedrock_metrics),
    PATH("contentBlockStart", bedrock_event),
    PATH("contentBlockDelta", bedrock_event),
    TEXT("generation"),
    VALUE("prompt_token_count", COUNT_PROMPT),
    VALUE("generation_token_count", COUNT_OUTPUT),
    TEXT("outputText"),
    VALUE("inputTextTokenCount", COUNT_PROMPT),
    PATH("results", titan_result),
    END,
};

const struct json_node answer_keys = OBJECT("", KEY_MESSAGE, message);
/* clang-format on */
