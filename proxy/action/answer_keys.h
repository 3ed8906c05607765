/* The keys that matter in a model's answer, for all providers as one tree. */
#pragma once

#include "tokenizer/base/json_stream.h"

/* What a node of the tree means. */
enum answer_key {
    /* Counts of tokens, under whatever name a provider has for them. */
    COUNT_INPUT,  /* without COUNT_READ and COUNT_WRITTEN, but with the two below those */
    COUNT_PROMPT, /* with all that concerns the cache */
    COUNT_READ,
    COUNT_WRITTEN,
    COUNT_READ_OF_INPUT,
    COUNT_WRITTEN_OF_INPUT,
    COUNT_TOOL_PROMPT, /* what the provider's own tools added to the prompt */
    COUNT_OUTPUT,
    COUNT_THOUGHTS, /* where COUNT_OUTPUT leaves them out */
    COUNT_TOTAL,
    COUNT_KINDS,

    KEY_PATH, /* it only leads to others */
    KEY_MESSAGE,
    KEY_BASE64_MESSAGE,
    KEY_EVENT_TYPE,
    KEY_EVENT_INDEX,
    KEY_STREAM_ID,
    KEY_STATUS,
    KEY_ITERATION,
    KEY_LAST_COUNTS,
    KEY_CHOICE,
    KEY_CHOICE_INDEX,
    KEY_STOP_REASON,
    KEY_OUTPUT_LIST,
    KEY_TEXT,

    /* Values that are a tool call, or may prove to be one. */
    KEY_EVENT_BLOCK,  /* it has the event's index, and its type says if it is a call */
    KEY_EVENT_DELTA,  /* more of the block with the event's index */
    KEY_LISTED_BLOCK, /* it has its place in a list, and its type says if it is a call */
    KEY_LISTED_CALL,
    KEY_CALL,          /* it may have an index of its own */
    KEY_NAMELESS_CALL, /* its key is all the name that it has */

    /* Their members. */
    KEY_TOOL_USE, /* makes a call of a block that has no type */
    KEY_CALL_TYPE,
    KEY_CALL_NAME,
    KEY_CALL_INDEX,
    KEY_CALL_ID,
    KEY_ITEM_ID, /* stands in for KEY_CALL_ID */
    KEY_ARGUMENTS,
    KEY_FRAGMENT,
};

extern const struct json_node answer_keys;
