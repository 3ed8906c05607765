#include "proxy/action/model_schema.h"

struct json_node model_keys[KEY_PLACES][KEYS_MAX + 1];

static const struct json_node s3_location[] = {URL_KEY("uri", NULL, NULL), {0}};

const struct json_node model_file_keys[] = {
    URL_KEY("url", NULL, NULL),
    URL_KEY("file_uri", "fileUri", NULL),
    URL_KEY("gcsUri", "gcs_uri", NULL),
    URL_KEY("file_data", NULL, NULL),
    URL_KEY("file_id", NULL, NULL), /* Some gateways take a URL for it. */
    URL_KEY("image_url", NULL, model_file_keys),
    DATA_KEY("data", NULL),
    DATA_KEY("bytes", NULL),
    {"s3Location", .members = s3_location},
    {"source", .members = model_file_keys},
    {"mediaSource", .members = model_file_keys},
    {"content", .members = model_keys[IN_PART]},
    {0},
};

static const struct json_node named_model[] = {{"id", .id = KEY_MODEL}, {0}};
static const struct json_node variables[] = {{JSON_ANY_KEY, .members = model_keys[IN_PART]}, {0}};
static const struct json_node prompt[] = {{"variables", .members = variables}, {0}};

static const struct json_node request[] = {
    {"model", KEY_MODEL | KEY_TELLS, .members = named_model},
    {"messages", KEY_TELLS, .members = model_keys[IN_PART]},
    {"input", KEY_TELLS, .members = model_keys[IN_PART]},
    {"prompt", KEY_TELLS, .members = prompt},
    {"system", .members = model_keys[IN_PART]},
    {"tools", KEY_TOOL | KEY_TELLS, .members = model_keys[IN_TOOL]},
    {"max_tokens", KEY_OUTPUT_MAX | KEY_TELLS, .alias = "maxTokens"},
    {"requests", .members = model_keys[IN_REQUEST]},
    {"agent", KEY_AGENT, .members = model_keys[IN_REQUEST]},
    {0},
};

/*
 * Only what a provider interprets is selected. A tool's input, and a result that is free JSON, lie
 * under other keys, so the URLs in an agent's history are passed over.
 */
static const struct json_node part[] = {
    {"content", .members = model_keys[IN_PART]},       {"source", .members = model_file_keys},
    URL_KEY("file_data", "fileData", model_file_keys), URL_KEY("image", NULL, model_file_keys),
    URL_KEY("video", NULL, model_file_keys),           URL_KEY("audio", NULL, model_file_keys),
    {"document", .members = model_keys[IN_PART]},      {0},
};

static const struct json_node tool[] = {
    {"type", .id = KEY_TOOL_TYPE},
    {"name", .id = KEY_TOOL_NAME},
    {"model", .id = KEY_EXTRA_MODEL},
    {"allowed_domains", .id = KEY_DOMAIN},
    {0},
};

const struct json_node *const model_common_keys[KEY_PLACES] = {
    [IN_REQUEST] = request, [IN_PART] = part, [IN_TOOL] = tool};
