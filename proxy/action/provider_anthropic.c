/* Anthropic's API, and Claude on Vertex. */
#include "proxy/action/model_schema.h"

static const struct json_node extra_model[] = {
    {"model", .id = KEY_EXTRA_MODEL},
    {"max_tokens", .id = KEY_OUTPUT_MAX},
    {0},
};

static const struct json_node server[] = {SERVER_KEY("url"), {0}};

static const struct json_node multiagent[] = {{"agents", .members = extra_model}, {0}};

static const struct json_node request[] = {
    {"mcp_servers", KEY_SERVER | KEY_TELLS, .members = server},
    {"fallbacks", KEY_FALLBACK, .members = extra_model},
    {"multiagent", .members = multiagent},
    {"params", .members = model_keys[IN_REQUEST]},
    {0},
};

/* A session's bodies, and those that set one up for later. */
static const struct json_node session[] = {
    {"agent", .members = model_keys[IN_REQUEST]},
    {"events", .members = model_keys[IN_PART]},
    {"initial_events", .members = model_keys[IN_PART]},
    {"resources", .members = model_file_keys},
    {0},
};

static const struct json_node networking[] = {
    {"type", .id = KEY_TOOL_TYPE},
    {"allowed_hosts", .id = KEY_SANDBOX_DOMAIN},
    {"allow_package_managers", .id = KEY_FETCHES},
    {0},
};
static const struct json_node config[] = {{"networking", KEY_TOOL, .members = networking}, {0}};
static const struct json_node environment[] = {{"config", .members = config}, {0}};

enum {
    /* A session runs a stored agent in a stored sandbox, and spends after it has answered. */
    SESSION = ROUTE_IS_OWN | ROUTE_IS_OPAQUE | ROUTE_IS_UNCOUNTABLE,
    SETTING = ROUTE_IS_OWN | ROUTE_SPENDS_NOTHING | ROUTE_NEEDS_NO_MODEL,
};

static const struct model_route routes[] = {
    ROUTE("/v1/messages", ROUTE_IS_SHARED),
    ROUTE("/messages/count_tokens", ROUTE_SPENDS_NOTHING),
    ROUTE("/v1/messages/batches", ROUTE_IS_UNCOUNTABLE),
    ROUTE("/v1/complete", ROUTE_IS_SHARED),
    ROUTE("/count-tokens:rawpredict", ROUTE_SPENDS_NOTHING),
    ROUTE(":rawpredict", ROUTE_NAMES_MODEL),
    ROUTE(":streamrawpredict", ROUTE_NAMES_MODEL),
    ROUTE("/archive", SETTING),
    ROUTE("/pause", SETTING),
    ROUTE("/v1/dreams", ROUTE_IS_OWN | ROUTE_IS_UNCOUNTABLE),
    ROUTE("", SESSION, .within = "/v1/sessions", .keys = session),
    ROUTE("", SESSION, .within = "/v1/deployments", .keys = session),
    ROUTE("", SETTING, .within = "/v1/agents"),
    ROUTE("", SETTING, .within = "/v1/environments", .keys = environment),
};

static const struct tool_type tool_types[] = {
    {"web_fetch", .hosts = KEY_DOMAIN},
    /* The client runs these. */
    {.name = "custom"},
    {.name = "bash"},
    {.name = "text_editor"},
    {.name = "memory"},
    {.name = "computer"},
    {.name = "computer_toolset"},
    {.name = "browser_toolset"},
    /* The provider runs these, and they reach no host of the caller's choice. */
    {.name = "web_search"},
    {.name = "code_execution"},
    {.name = "advisor"},
    {.name = "tool_search_tool_bm25"},
    {.name = "tool_search_tool_regex"},
    /* Its server is named in `mcp_servers`. */
    {.name = "mcp_toolset"},
    /* A sandbox's network. */
    {"limited", .hosts = KEY_SANDBOX_DOMAIN},
    {0},
};

static bool is_addressed(const struct inspector_input *input)
{
    const struct inspected *inspected = input->request;
    return slice_equal(slice_of(inspected->destination->host.name), SLICE("api.anthropic.com")) ||
           http_find(inspected->head, SLICE("anthropic-version"));
}

const struct model_provider anthropic_provider = {
    routes,
    COUNT_OF(routes),
    .before_model = "/models/",
    .keys = {[IN_REQUEST] = request},
    .tool_types = tool_types,
    .is_addressed = is_addressed,
};
