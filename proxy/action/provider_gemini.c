/* Gemini, by Google's own API, on Vertex, and in the envelope of Code Assist. */
#include "proxy/action/model_schema.h"
#include "tokenizer/base/encode.h"

static const struct json_node generation_config[] = {
    {"maxOutputTokens", KEY_OUTPUT_MAX, .alias = "max_output_tokens"},
    {"candidateCount", KEY_CHOICES, .alias = "candidate_count"},
    {0},
};

static const struct json_node webhooks[] = {SERVER_KEY("uris"), {0}};

/* A batch has its requests inline, or in a file. */
static const struct json_node input_config[] = {
    {"requests", .members = model_keys[IN_REQUEST]},
    {"fileName", KEY_FETCHES, .alias = "file_name"},
    {0},
};
static const struct json_node batch[] = {
    {"model", .id = KEY_MODEL},
    {"inputConfig", .members = input_config, .alias = "input_config"},
    {"webhookConfig", KEY_TOOL, webhooks, .alias = "webhook_config"},
    {0},
};

static const struct json_node function_response[] = {
    {"parts", .members = model_keys[IN_PART]},
    {0},
};

/* What a client says on a Live socket. */
static const struct json_node live_input[] = {
    {"turns", .members = model_keys[IN_PART]},
    {"functionResponses", .members = function_response, .alias = "function_responses"},
    {0},
};

/* Imagen and Veo can write what they make to a bucket. A rule on reading it would not cover that.
 */
static const struct json_node parameters[] = {
    {"storageUri", KEY_FETCHES, .alias = "storage_uri"},
    {0},
};

static const struct json_node request[] = {
    {"contents", KEY_TELLS, .members = model_keys[IN_PART]},
    {"content", .members = model_keys[IN_PART]},
    {"systemInstruction", .members = model_keys[IN_PART], .alias = "system_instruction"},
    {"generationConfig", KEY_TELLS, generation_config, .alias = "generation_config"},
    {"request", .members = model_keys[IN_REQUEST]},
    {"generateContentRequest", .members = model_keys[IN_REQUEST],
     .alias = "generate_content_request"},
    {"batch", .members = batch},
    {"webhookConfig", KEY_TOOL, webhooks, .alias = "webhook_config"},
    {"instances", .members = model_keys[IN_PART]},
    {"parameters", .members = parameters},
    {"environment", .id = KEY_AGENT},
    {"setup", .members = model_keys[IN_REQUEST]},
    {"clientContent", .members = live_input, .alias = "client_content"},
    {"toolResponse", .members = live_input, .alias = "tool_response"},
    {0},
};

/* In the Interactions API, a function's result is free JSON unless it has the type of a medium. */
static const struct json_node result[] = {
    {"type", .id = KEY_RESULT_TYPE | KEY_IS_FREE},
    {"uri", KEY_RESULT_URL | KEY_IS_FREE, .take = JSON_TAKE_PIECES},
    {"items", KEY_IS_FREE, .members = result},
    {0},
};

static const struct json_node part[] = {
    {"parts", .members = model_keys[IN_PART]},
    {"inlineData", .members = model_file_keys, .alias = "inline_data"},
    {"functionResponse", .members = function_response, .alias = "function_response"},
    URL_KEY("uri", NULL, NULL),
    DATA_KEY("data", NULL),
    {"result", KEY_RESULT, result, .take = JSON_TAKE_PIECES},
    {0},
};

static const struct json_node transport[] = {SERVER_KEY("url"), {0}};
static const struct json_node server[] = {
    {"streamableHttpTransport", .members = transport, .alias = "streamable_http_transport"},
    {0},
};
static const struct json_node retrieval[] = {
    {"externalApi", KEY_FETCHES, .alias = "external_api"},
    {0},
};

static const struct json_node tool[] = {
    {"urlContext", KEY_FETCHES, .alias = "url_context"},
    {"mcpServers", KEY_SERVER, server, .alias = "mcp_servers"},
    {"retrieval", .members = retrieval},
    SERVER_KEY("url"),
    {0},
};

static const struct json_node token[] = {
    {"bidiGenerateContentSetup", .members = model_keys[IN_REQUEST],
     .alias = "bidi_generate_content_setup"},
    {0},
};

static const struct json_node registered[] = {URL_KEY("uris", NULL, NULL), {0}};

enum {
    CALL = ROUTE_TAKES_MORE,
    METHOD = CALL | ROUTE_NAMES_MODEL,
    OPAQUE = ROUTE_IS_OPAQUE | ROUTE_IS_UNCOUNTABLE,
    LIVE = CALL | ROUTE_IS_SOCKET | ROUTE_IS_UNCOUNTABLE | ROUTE_NEEDS_NO_MODEL,
};

static const struct model_route routes[] = {
    ROUTE("/v1internal:generatecontent", CALL),
    ROUTE("/v1internal:streamgeneratecontent", CALL),
    ROUTE("/v1internal:counttokens", CALL | ROUTE_SPENDS_NOTHING),
    ROUTE(":generatecontent", METHOD),
    ROUTE(":streamgeneratecontent", METHOD),
    ROUTE(":counttokens", METHOD | ROUTE_SPENDS_NOTHING),
    ROUTE(":computetokens", METHOD | ROUTE_SPENDS_NOTHING),
    ROUTE(":embedcontent", METHOD),
    ROUTE(":batchembedcontents", METHOD),
    ROUTE(":batchgeneratecontent", METHOD | ROUTE_IS_UNCOUNTABLE),
    ROUTE(":asyncbatchembedcontent", METHOD | ROUTE_IS_UNCOUNTABLE),
    ROUTE(":predict", METHOD, .within = "/publishers/"),
    ROUTE(":predict", METHOD | ROUTE_IS_OWN, .within = "/models/"),
    ROUTE(":predictlongrunning", METHOD | ROUTE_IS_UNCOUNTABLE),
    ROUTE("/cachedcontents", CALL),
    ROUTE("/files:register", CALL | ROUTE_IS_OWN | ROUTE_SPENDS_NOTHING | ROUTE_NEEDS_NO_MODEL,
          .keys = registered),
    ROUTE("/interactions", ROUTE_RUNS_AGENTS | CALL | ROUTE_IS_OWN),
    ROUTE("/v1beta/interactions", ROUTE_RUNS_AGENTS | ROUTE_IS_SHARED),
    ROUTE("/auth_tokens", CALL | ROUTE_IS_OWN | ROUTE_IS_UNCOUNTABLE, .keys = token),
    ROUTE("/batchpredictionjobs", OPAQUE),
    /* Agents that run on a schedule. */
    ROUTE("", OPAQUE | ROUTE_IS_OWN, .within = "/triggers"),
    /* Many requests, as the parts of one. */
    ROUTE("/batch", OPAQUE | ROUTE_IS_OWN),
    ROUTE("bidigeneratecontent", LIVE),
    ROUTE("bidigeneratecontentconstrained", LIVE),
    ROUTE("bidigeneratemusic", LIVE),
    /* gRPC. */
    ROUTE("", OPAQUE | ROUTE_IS_OWN, .within = ".generativeservice/"),
    ROUTE("", OPAQUE | ROUTE_IS_OWN, .within = ".predictionservice/"),
    ROUTE("generatecontent", OPAQUE, .within = "/google."),
    ROUTE("/createcachedcontent", OPAQUE),
    ROUTE("/createbatchpredictionjob", OPAQUE),
};

/* Each is the key of a tool in generateContent, and its type in the Interactions API. */
static const struct tool_type tool_types[] = {
    {"mcp_server", .hosts = KEY_SERVER_URL},
    {.name = "function_declarations"},
    {.name = "computer_use"},
    {.name = "google_search"},
    {.name = "google_search_retrieval"},
    {.name = "enterprise_web_search"},
    {.name = "parallel_ai_search"},
    {.name = "exa_ai_search"},
    {.name = "google_maps"},
    {0},
};

static bool is_addressed(const struct inspector_input *input)
{
    struct slice host = slice_of(input->request->destination->host.name);
    return slice_ends_with(host, SLICE(".googleapis.com")) &&
           (slice_starts_with(host, SLICE("generativelanguage.")) ||
            slice_contains(host, SLICE("aiplatform.")));
}

/* Google's servers take any parameter that is not one of their own for a field of the request. */
static unsigned read_parameter(struct slice value)
{
    static const char *const harmless[] = {
        "key", "access_token", "prettyPrint", "quotaUser", "userProject", ".xgafv", NULL};
    struct slice name = slice_cut(&value, '=');
    name = slice_drop(name, slice_starts_with(name, SLICE("$")));
    if (!name.length || slice_is_among_nocase(name, harmless))
        return 0;
    bool is_format = slice_equal(name, SLICE("alt"));
    if (is_format && (slice_equal(value, SLICE("sse")) || slice_starts_with(value, SLICE("json"))))
        return 0;
    /* Another format, or a mask of fields, could keep the usage out of sight. */
    return is_format || slice_equal(name, SLICE("fields")) ? ROUTE_IS_UNCOUNTABLE : OPAQUE;
}

static unsigned read_head(const struct inspector_input *input)
{
    unsigned traits = 0;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(input->query.length);
    for (struct slice rest = input->query; rest.length; buffer_clear(&text)) {
        percent_decode(&text, slice_cut(&rest, '&'));
        traits |= text.failed ? OPAQUE : read_parameter(buffer_view(&text));
    }
    if (http_find(input->request->head, SLICE("X-Goog-FieldMask")))
        traits |= ROUTE_IS_UNCOUNTABLE;
    /* The same bytes can be JSON that says one thing and protobuf that says another. */
    if (slice_starts_with_nocase(input->type, SLICE("application/")) &&
        !inspector_type_is_json(input) &&
        !slice_equal_nocase(input->type, SLICE("application/x-www-form-urlencoded")))
        traits |= OPAQUE;
    return traits;
}

const struct model_provider gemini_provider = {
    routes,
    COUNT_OF(routes),
    .before_model = "/models/",
    .keys = {[IN_REQUEST] = request, [IN_PART] = part, [IN_TOOL] = tool},
    .tool_types = tool_types,
    .is_addressed = is_addressed,
    .read_head = read_head,
};
