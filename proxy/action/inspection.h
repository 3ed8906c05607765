/*
 * Finds what one request does, or one message on a model's WebSocket. It is pure: bytes go in as
 * they come, and actions come out. inspector.h has the contract of each protocol's part in that.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/methods.h"
#include "tokenizer/base/http_message.h"

enum inspected_form {
    INSPECTED_REQUEST,
    INSPECTED_HANDSHAKE, /* of a WebSocket; it has no body */
    INSPECTED_MESSAGE, /* the body is one of the client's messages, and the head its handshake's */
};

/* What an inspection is given. Only the head and the budget must outlive inspection_start. */
struct inspected {
    enum inspected_form form;
    const struct http_head *head;
    struct slice target; /* in origin form */
    const struct destination *destination;
    struct request_methods methods;
    bool replaces_path; /* a header names another */
    bool has_body;      /* or may have */
    bool is_coded;      /* the body is fed decoded, but goes to the origin compressed */
    struct slice start; /* of the body, if at hand and not coded. It is a hint, and is fed too */
    /*
     * The families on which a rule bears, with FAMILY_MODELS under a budget of tokens. Whatever
     * could be of these is read. Another family is read only for the record, where that is cheap.
     * FAMILY_FETCHES is bound always, whether or not it is here.
     */
    unsigned bound;
    struct budget *budget;
};

/* What a request says of a call to a model. */
struct model_call {
    bool is_call;         /* it may spend tokens. Of a message, this is known once it is whole */
    bool has_turns;       /* of a handshake: each of the client's messages is to be inspected */
    bool is_whole;        /* a server could act on what has been read */
    bool is_uncountable;  /* it may spend tokens that its answer will not report */
    uint64_t input;       /* an estimate of what has been read, which errs on the high side */
    uint64_t output_max;  /* in all, as the call states it; 0 if it does not */
    uint32_t stream_hash; /* of a message's `stream_id`; 0 without one */
};

enum {
    INSPECTORS_MAX = 5
};

/* Its users read the first two members. Safe to release as {0}. */
struct inspection {
    struct actions actions; /* if it has `failed`, the request must be refused */
    struct model_call call;
    struct open_inspector {
        const struct inspector *inspector;
        void *state;
        bool is_reading;
    } open[INSPECTORS_MAX];
    size_t open_count;
};

/* Adds the actions that the head shows. It allocates nothing for a request of no family. */
void inspection_start(struct inspection *inspection, const struct inspected *request);
void inspection_release(struct inspection *inspection);

/* The families of which more of the body could still add an action. If none, feeding is idle. */
unsigned inspection_unread(const struct inspection *inspection);
void inspection_feed(struct inspection *inspection, struct slice bytes);
void inspection_finish(struct inspection *inspection);
/* In place of that, for a body that cannot be decoded, or that servers decode differently. */
void inspection_give_up(struct inspection *inspection);

/* Whether the protocol may have a refusal of its own, for which all of the body must be read. */
bool inspection_may_answer(const struct inspection *inspection);
/* Appends that refusal, to be sent with a 200, and returns its type. NULL if there is none. */
const char *inspection_answer(const struct inspection *inspection, struct slice explanation,
                              struct buffer *body);
