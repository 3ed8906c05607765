/*
 * The terms in which a provider of models describes its requests: its routes, the keys of its JSON
 * that matter, and its types of tool. Each provider_*.c holds one such description.
 *
 * Gateways take one provider's blocks and tools on another's routes, and Bedrock and Vertex carry
 * the bodies of several. So a body is read for the keys and tools of all providers at once.
 */
#pragma once

#include "proxy/action/inspector.h"
#include "tokenizer/base/json_stream.h"

/* What a value means. With the marks below, it is the `id` of a json_node. */
enum key_role {
    KEY_PLAIN, /* nothing of itself, though its members may */
    KEY_MODEL,
    KEY_EXTRA_MODEL, /* one that works beside the request's own */
    KEY_FALLBACK,    /* likewise, but "default" leaves the choice to the provider */
    KEY_OUTPUT_MAX,
    KEY_CHOICES,    /* how many answers there are to be */
    KEY_BACKGROUND, /* the work may go on after the answer */
    KEY_URL,        /* or inline data, or the id of a file */
    KEY_DATA,
    KEY_FETCHES, /* with any value, the provider may reach hosts that are not named */
    KEY_STORED,  /* it names work whose models and tools are kept elsewhere */
    KEY_AGENT,   /* the same, but only on a route that runs agents, since the word is common */
    KEY_MESSAGE_TYPE,
    KEY_STREAM_ID,

    /* Objects that are judged when they end, since their type may be their last key. */
    KEY_TOOL,
    KEY_SERVER, /* one that the provider is to call, which must give its URL */
    KEY_RESULT, /* a tool's result, which may be any JSON or a block of media */
    /* Their members. */
    KEY_TOOL_TYPE,
    KEY_TOOL_NAME,
    KEY_TOOL_OTHER, /* in a tool that has neither type nor name, the key itself is a type */
    KEY_DOMAIN,
    KEY_PARAMETER_DOMAIN,
    KEY_SANDBOX_DOMAIN,
    KEY_SERVER_URL,
    KEY_RESULT_TYPE,
    KEY_RESULT_URL,
};

enum {
    KEY_ROLE_MASK = 0xff,
    /* The key tells a model's request from those of other APIs. */
    KEY_TELLS = 0x100,
    /* The key lies in free JSON, so repeats and variants are no fault. Each of them is read. */
    KEY_IS_FREE = 0x200,
};

static inline enum key_role key_role_of(const struct json_node *node)
{
    return (enum key_role)(node->id & KEY_ROLE_MASK);
}

/* Rows for URLs, and for strings that may be megabytes of base64. */
#define SERVER_KEY(name)                               \
    {                                                  \
        name, KEY_SERVER_URL, .take = JSON_TAKE_PIECES \
    }
#define URL_KEY(name, other_name, its_members)                              \
    {                                                                       \
        name, KEY_URL, its_members, JSON_TAKE_PIECES, .alias = (other_name) \
    }
#define DATA_KEY(name, other_name)                                    \
    {                                                                 \
        name, KEY_DATA, NULL, JSON_TAKE_PIECES, .alias = (other_name) \
    }

/* The objects to which every provider adds keys. */
enum key_place {
    IN_REQUEST,
    IN_PART, /* a message, an item or a block, at any depth */
    IN_TOOL,
    KEY_PLACES,
};

enum {
    KEYS_MAX = 64
};

/* The keys of all providers. model_providers.c joins them here before the first body is read. */
extern struct json_node model_keys[KEY_PLACES][KEYS_MAX + 1];
/* Those that several providers have. */
extern const struct json_node *const model_common_keys[KEY_PLACES];
/* The members of an object that gives a file's URL or its content. */
extern const struct json_node model_file_keys[];

/* A type that is in no provider's list may fetch anything. */
struct tool_type {
    const char *name; /* without its date. NULL ends a list */
    /* The key that lists the hosts which it reaches. KEY_PLAIN if it reaches none. */
    enum key_role hosts;
    bool chooses_model;
};

enum route_trait {
    /* Other APIs have such a path too, so the body must have a key that tells. */
    ROUTE_IS_SHARED = 1 << 0,
    /* It counts only in a request that is plainly for this provider. */
    ROUTE_IS_OWN = 1 << 1,
    ROUTE_IS_SOCKET = 1 << 2,
    ROUTE_SPENDS_NOTHING = 1 << 3,
    ROUTE_IS_UNCOUNTABLE = 1 << 4,
    ROUTE_NEEDS_NO_MODEL = 1 << 5,
    /* The path chooses the model, whatever the body says. */
    ROUTE_NAMES_MODEL = 1 << 6,
    ROUTE_RUNS_AGENTS = 1 << 7,
    /* What will be run is kept elsewhere, or is in a form that is not read. */
    ROUTE_IS_OPAQUE = 1 << 8,
    /* The server takes more than JSON, so a body of another kind is unreadable and not harmless. */
    ROUTE_TAKES_MORE = 1 << 9,
};

/* It matches under any prefix, on any host. The texts are in lower case. */
struct model_route {
    struct slice end;
    unsigned traits;
    const char *within;           /* text that must come before `end`; may be NULL */
    const struct json_node *keys; /* NULL for those of IN_REQUEST */
};

#define ROUTE(path_end, ...)                                       \
    {                                                              \
        {"" path_end, sizeof(path_end) - 1}, .traits = __VA_ARGS__ \
    }

struct model_provider {
    const struct model_route *routes; /* the first that matches is taken */
    size_t route_count;
    const char *before_model; /* in a path, the model's name lies between this and `end` */
    const struct json_node *keys[KEY_PLACES];
    const struct tool_type *tool_types;
    /* By its host or its headers, for ROUTE_IS_OWN. */
    bool (*is_addressed)(const struct inspector_input *input);
    /* The traits that a request's query and headers add to those of its route. May be NULL. */
    unsigned (*read_head)(const struct inspector_input *input);
};

extern const struct model_provider anthropic_provider, openai_provider, gemini_provider,
    bedrock_provider;
