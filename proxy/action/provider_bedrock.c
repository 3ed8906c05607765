/* Amazon Bedrock. The body of `invoke` is in the format of the model's maker. */
#include <string.h>

#include "proxy/action/model_schema.h"

static const struct json_node inference_config[] = {
    {"maxTokens", KEY_OUTPUT_MAX, .alias = "max_tokens"},
    {"max_new_tokens", .id = KEY_OUTPUT_MAX},
    {"maxTokenCount", .id = KEY_OUTPUT_MAX},
    {0},
};

static const struct json_node tool_config[] = {
    {"tools", KEY_TOOL, .members = model_keys[IN_TOOL]},
    {0},
};

/* Nova's embeddings take a text, an image, a video or a sound from a bucket. */
static const struct json_node embedded[] = {{JSON_ANY_KEY, .members = model_file_keys}, {0}};

static const struct json_node request[] = {
    {"inferenceConfig", KEY_TELLS, .members = inference_config},
    {"textGenerationConfig", .members = inference_config},
    {"max_gen_len", .id = KEY_OUTPUT_MAX},
    {"toolConfig", .members = tool_config, .alias = "tool_config"},
    {"additionalModelRequestFields", .members = model_keys[IN_REQUEST]},
    {"singleEmbeddingParams", .members = embedded},
    {"mediaSource", .members = model_file_keys},
    {0},
};

static const struct json_node part[] = {{"toolResult", .members = model_keys[IN_PART]}, {0}};

static const struct json_node system_tool[] = {{"name", .id = KEY_TOOL_TYPE}, {0}};
static const struct json_node tool[] = {{"systemTool", KEY_TOOL, .members = system_tool}, {0}};

static const struct json_node counted[] = {{"converse", .members = model_keys[IN_REQUEST]}, {0}};
static const struct json_node count[] = {{"input", .members = counted}, {0}};

#define MODEL "/model/"

static const struct model_route routes[] = {
    ROUTE("/converse", ROUTE_NAMES_MODEL, .within = MODEL),
    ROUTE("/converse-stream", ROUTE_NAMES_MODEL, .within = MODEL),
    ROUTE("/invoke", ROUTE_NAMES_MODEL, .within = MODEL),
    ROUTE("/invoke-with-response-stream", ROUTE_NAMES_MODEL, .within = MODEL),
    ROUTE("/invoke-with-bidirectional-stream", ROUTE_NAMES_MODEL | ROUTE_IS_UNCOUNTABLE,
          .within = MODEL),
    ROUTE("/count-tokens", ROUTE_NAMES_MODEL | ROUTE_SPENDS_NOTHING, .within = MODEL,
          .keys = count),
    /* These read and write buckets, after they have answered. */
    ROUTE("/async-invoke", ROUTE_IS_OWN | ROUTE_IS_OPAQUE | ROUTE_IS_UNCOUNTABLE),
    ROUTE("/model-invocation-job", ROUTE_IS_OPAQUE | ROUTE_IS_UNCOUNTABLE),
};

static const struct tool_type tool_types[] = {
    {.name = "toolSpec"},
    {.name = "cachePoint"},
    {.name = "nova_grounding"}, /* a web search */
    {.name = "nova_code_interpreter"},
    {0},
};

static bool is_addressed(const struct inspector_input *input)
{
    return strstr(input->request->destination->host.name, "bedrock") != NULL;
}

const struct model_provider bedrock_provider = {
    routes,
    COUNT_OF(routes),
    .before_model = MODEL,
    .keys = {[IN_REQUEST] = request, [IN_PART] = part, [IN_TOOL] = tool},
    .tool_types = tool_types,
    .is_addressed = is_addressed,
};
