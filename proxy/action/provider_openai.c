/* OpenAI's API, and the many that are compatible with it, such as Azure's and OpenRouter's. */
#include "proxy/action/model_schema.h"

static const struct json_node network_policy[] = {
    {"type", .id = KEY_TOOL_TYPE},
    {"allowed_domains", .id = KEY_SANDBOX_DOMAIN},
    {0},
};

static const struct json_node container[] = {
    {"network_policy", KEY_TOOL | KEY_TELLS, .members = network_policy},
    {0},
};

static const struct json_node plugin[] = {{"id", .id = KEY_TOOL_TYPE}, {0}};

/* What Azure is to search for an answer. */
static const struct json_node endpoint[] = {
    SERVER_KEY("endpoint"),
    {"embedding_dependency", .members = endpoint},
    {0},
};
static const struct json_node data_source[] = {{"parameters", .members = endpoint}, {0}};

static const struct json_node request[] = {
    {"models", .id = KEY_MODEL | KEY_TELLS},
    {"max_completion_tokens", .id = KEY_OUTPUT_MAX | KEY_TELLS},
    {"max_output_tokens", .id = KEY_OUTPUT_MAX | KEY_TELLS},
    {"n", .id = KEY_CHOICES},
    {"best_of", .id = KEY_CHOICES},
    {"background", .id = KEY_BACKGROUND},
    {"deferred", .id = KEY_BACKGROUND},
    {"previous_response_id", .id = KEY_TELLS},
    {"conversation", .id = KEY_TELLS},
    {"instructions", KEY_TELLS, .members = model_keys[IN_PART]},
    {"input_file_id", .id = KEY_STORED | KEY_TELLS},
    {"plugins", KEY_TOOL, .members = plugin},
    {"data_sources", KEY_SERVER, .members = data_source},
    /* A gateway may let the caller say where the model is. */
    URL_KEY("api_base", NULL, NULL),
    URL_KEY("base_url", NULL, NULL),
    {"extra_body", .members = model_keys[IN_REQUEST]},
    /* Of conversations and containers, for a route that is in doubt. */
    {"items", .members = model_keys[IN_PART]},
    {"network_policy", KEY_TOOL | KEY_TELLS, .members = network_policy},
    /* Of the routes for images, videos and scanned documents. */
    URL_KEY("image", NULL, model_file_keys),
    URL_KEY("images", NULL, model_file_keys),
    URL_KEY("mask", NULL, model_file_keys),
    URL_KEY("input_reference", NULL, model_file_keys),
    {"document", .members = model_keys[IN_PART]},
    /* Of the messages on a WebSocket. */
    {"type", .id = KEY_MESSAGE_TYPE},
    {"stream_id", .id = KEY_STREAM_ID},
    {"session", .members = model_keys[IN_REQUEST]},
    {"response", .members = model_keys[IN_REQUEST]},
    {"item", .members = model_keys[IN_PART]},
    {0},
};

static const struct json_node part[] = {
    URL_KEY("image_url", NULL, model_file_keys),
    URL_KEY("file_url", NULL, model_file_keys),
    URL_KEY("video_url", NULL, model_file_keys),
    URL_KEY("audio_url", NULL, model_file_keys),
    URL_KEY("document_url", NULL, model_file_keys),
    URL_KEY("images", NULL, model_file_keys),
    {"file", .members = model_file_keys},
    {"input_audio", .members = model_file_keys},
    {"output", .members = model_keys[IN_PART]},
    /* Items such as `additional_tools` and `tool_search_output` bring tools of their own. */
    {"tools", KEY_TOOL, .members = model_keys[IN_TOOL]},
    {0},
};

/* OpenRouter's tools have their settings where a function has its schema. */
static const struct json_node parameters[] = {{"allowed_domains", .id = KEY_PARAMETER_DOMAIN}, {0}};

static const struct json_node tool[] = {
    SERVER_KEY("server_url"),
    {"connector_id", .id = KEY_FETCHES},
    {"container", .members = container},
    {"environment", .members = container},
    {"input_image_mask", .members = model_file_keys},
    {"parameters", .members = parameters},
    {"tools", KEY_TOOL, .members = model_keys[IN_TOOL]},
    {0},
};

static const struct json_node batch[] = {
    {"input_file_id", .id = KEY_STORED | KEY_TELLS},
    {"input_files", .id = KEY_STORED | KEY_TELLS},
    {0},
};

static const struct json_node conversation[] = {
    {"items", KEY_TELLS, .members = model_keys[IN_PART]},
    {0},
};

/* The Assistants API, whose stored tools reach no host. */
static const struct json_node thread[] = {
    {"assistant_id", .id = KEY_TELLS},
    {"tool_outputs", .id = KEY_TELLS},
    {"model", .id = KEY_MODEL},
    {"thread", .members = model_keys[IN_REQUEST]},
    {"additional_messages", .members = model_keys[IN_PART]},
    {0},
};

enum {
    SETTING = ROUTE_SPENDS_NOTHING | ROUTE_NEEDS_NO_MODEL,
    JOB = ROUTE_IS_SHARED | ROUTE_IS_UNCOUNTABLE,
    REALTIME = ROUTE_IS_SOCKET | ROUTE_IS_UNCOUNTABLE,
    OPAQUE = ROUTE_IS_OPAQUE | ROUTE_IS_UNCOUNTABLE,
};

static const struct model_route routes[] = {
    ROUTE("/chat/completions", 0),
    ROUTE("/completions", ROUTE_IS_SHARED),
    ROUTE("/responses", ROUTE_IS_SHARED),
    ROUTE("/responses", ROUTE_IS_SHARED | ROUTE_IS_SOCKET),
    ROUTE("/responses/compact", 0),
    ROUTE("/responses/input_tokens", ROUTE_SPENDS_NOTHING),
    ROUTE("/embeddings", ROUTE_IS_SHARED),
    ROUTE("/moderations", ROUTE_IS_SHARED | ROUTE_SPENDS_NOTHING),
    ROUTE("/rerank", ROUTE_IS_SHARED),
    ROUTE("/v1/ocr", ROUTE_IS_SHARED),
    ROUTE("/audio/speech", 0),
    ROUTE("/audio/transcriptions", 0),
    ROUTE("/audio/translations", 0),
    ROUTE("/images/generations", 0),
    ROUTE("/images/edits", 0),
    ROUTE("/images/variations", 0),
    ROUTE("/v1/videos", ROUTE_IS_OWN | ROUTE_IS_UNCOUNTABLE),
    ROUTE("", ROUTE_IS_OWN | ROUTE_IS_UNCOUNTABLE, .within = "/v1/videos/"),
    ROUTE("/fine_tuning/jobs", ROUTE_IS_UNCOUNTABLE),
    ROUTE("/v1/batches", JOB, .keys = batch),
    ROUTE("/openai/batches", JOB, .keys = batch),
    ROUTE("/v1/batch/jobs", JOB, .keys = batch),
    ROUTE("/runs", ROUTE_IS_OWN | OPAQUE, .within = "/evals/"),
    /* A session runs a stored agent in a sandbox, and spends after it has answered. */
    ROUTE("", ROUTE_IS_OWN | OPAQUE, .within = "/v1/agents/"),
    ROUTE("/v1/conversations", ROUTE_IS_SHARED | SETTING, .keys = conversation),
    ROUTE("/items", ROUTE_IS_SHARED | SETTING, .within = "/v1/conversations/",
          .keys = conversation),
    ROUTE("/v1/containers", ROUTE_IS_SHARED | SETTING, .keys = container),
    ROUTE("/runs", JOB, .within = "/threads", .keys = thread),
    ROUTE("/submit_tool_outputs", JOB, .keys = thread),
    ROUTE("/threads", ROUTE_IS_OWN | SETTING),
    ROUTE("/messages", ROUTE_IS_OWN | SETTING, .within = "/threads/"),
    ROUTE("/v1/realtime", REALTIME),
    ROUTE("/openai/realtime", REALTIME),
    ROUTE("/realtime/client_secrets", ROUTE_IS_UNCOUNTABLE),
    ROUTE("/realtime/sessions", JOB),
    ROUTE("/realtime/transcription_sessions", ROUTE_IS_UNCOUNTABLE),
    ROUTE("", REALTIME | ROUTE_IS_OWN, .within = "/v1/live/"),
    /* Such a call goes on over WebRTC or SIP. */
    ROUTE("", OPAQUE | ROUTE_IS_OWN, .within = "/v1/live/"),
    ROUTE("/v1/realtime/calls", ROUTE_IS_UNCOUNTABLE | ROUTE_TAKES_MORE),
    ROUTE("/accept", OPAQUE, .within = "/v1/realtime/calls/"),
};

static const struct tool_type tool_types[] = {
    {"mcp", .hosts = KEY_SERVER_URL},
    /* The client runs these. */
    {.name = "function"},
    {.name = "namespace"},
    {.name = "local_shell"},
    {.name = "apply_patch"},
    {.name = "computer_use_preview"},
    {.name = "tool_search"},
    /* The provider runs these. A sandbox has no network but what its policy gives. */
    {.name = "web_search_preview"},
    {.name = "file_search"},
    {.name = "image_generation"},
    {.name = "code_interpreter"},
    {.name = "shell"},
    {.name = "programmatic_tool_calling"},
    {.name = "disabled"},
    {"allowlist", .hosts = KEY_SANDBOX_DOMAIN},
    /* xAI's. */
    {.name = "x_search"},
    {.name = "view_x_video"},
    /* OpenRouter's tools, and then its plugins. */
    {"openrouter:web_fetch", .hosts = KEY_PARAMETER_DOMAIN},
    {.name = "openrouter:web_search"},
    {.name = "openrouter:datetime"},
    {.name = "web"},
    {.name = "file-parser"},
    {.name = "response-healing"},
    {.name = "context-compression"},
    {.name = "moderation"},
    {"auto-router", .chooses_model = true},
    {"pareto-router", .chooses_model = true},
    {0},
};

static bool is_addressed(const struct inspector_input *input)
{
    struct slice host = slice_of(input->request->destination->host.name);
    return slice_ends_with(host, SLICE(".openai.com")) ||
           slice_ends_with(host, SLICE(".openai.azure.com")) ||
           http_find(input->request->head, SLICE("OpenAI-Beta"));
}

const struct model_provider openai_provider = {
    routes,
    COUNT_OF(routes),
    .before_model = "/openai/deployments/",
    .keys = {[IN_REQUEST] = request, [IN_PART] = part, [IN_TOOL] = tool},
    .tool_types = tool_types,
    .is_addressed = is_addressed,
};
