/*
 * Reads the JSON of a model's answer into what each message says. A message is a whole answer, an
 * event, or an element of an array of answers. Its keys come in any order, so it means nothing
 * until it has ended.
 */
#pragma once

#include "proxy/action/answer_keys.h"
#include "proxy/action/model_answer.h"

enum {
    ANSWER_NAME_MAX = JSON_STREAM_KEEP_USUAL
};

/* A tool call, or more of one. */
struct answer_call {
    struct answer_call *next;
    enum answer_key source; /* from KEY_EVENT_BLOCK to KEY_NAMELESS_CALL */
    struct model_call_key key;
    bool is_call; /* it says that it is one, whereas a fragment only continues one */
    bool has_name, has_index, is_fragment, is_cut;
    struct buffer arguments;
    size_t name_length;
    char name[ANSWER_NAME_MAX]; /* or else its type */
};

struct answer_counts {
    uint64_t of[COUNT_KINDS];
    unsigned stated; /* a bit for each kind */
};

enum answer_type {
    ANSWER_OTHER,
    ANSWER_CREATED,
    ANSWER_UNDER_WAY, /* it may have counts, but only early ones */
    ANSWER_TEXT_DELTA,
    ANSWER_ITEM_DONE,
    ANSWER_ENDED,
    ANSWER_STREAM_END,
    ANSWER_ERROR,
};

struct answer_message {
    enum answer_type type;
    bool is_unfinished; /* by its status */
    bool is_damaged;    /* it is no JSON, or a count in it is no count */
    bool is_in_array;
    bool has_last_counts; /* by their key */
    uint32_t index, stream_hash;
    unsigned status;

    struct answer_counts counts;
    struct usage iterations;   /* their sum */
    uint64_t choices, stopped; /* as in a tally */
    uint64_t written, listed;  /* bytes of output: outside KEY_OUTPUT_LIST, and in it */

    struct answer_call *calls;
    size_t calls_lost; /* after those, for want of room */
};

struct answer_parser;
typedef void answer_visitor(void *context, const struct answer_message *message);

/* `visit` is told of each message as it ends, and may be NULL. NULL without memory. */
MUST_CHECK struct answer_parser *answer_parser_new(bool keeps_arguments, struct budget *budget,
                                                   answer_visitor *visit, void *context);
void answer_parser_free(struct answer_parser **parser);
/* From now on `bytes` holds a message in base64, as in Bedrock's streams. False without memory. */
MUST_CHECK bool answer_parser_unwrap(struct answer_parser *parser);

enum json_stream_state answer_parser_feed(struct answer_parser *parser, struct slice bytes);
/* Ends a JSON text, and a message that it left open as damaged. Another text may follow. */
void answer_parser_end(struct answer_parser *parser);
/* What has been read and not been visited. With no visitor, that lasts until it is forgotten. */
const struct answer_message *answer_parser_message(const struct answer_parser *parser);
void answer_parser_forget(struct answer_parser *parser);
