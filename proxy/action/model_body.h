/* Gathers what the JSON of a request to a model says, from the events of a json_stream. */
#pragma once

#include "proxy/action/model_tools.h"

enum {
    BYTES_PER_TOKEN = 3,
    /* An image costs about this much, however long its base64 is. */
    MEDIUM_TOKENS = 1600,
};

/* What it takes to know a body for a model's. */
enum model_proof {
    PROOF_NONE,          /* the route has shown it */
    PROOF_KEY,           /* a key that tells, at the top */
    PROOF_KEY_ANYWHERE,  /* one in any envelope too */
    PROOF_MODEL_AND_KEY, /* both a model and another key that tells, at the top */
};

/* Its user reads the first two groups of members, and may set `has_model`. */
struct model_body {
    struct actions *actions;
    enum model_proof proof; /* that is still wanted */
    bool runs_agents;

    bool has_model, is_uncountable;
    bool starts_turn; /* it is a `response.create`, or may be */
    uint32_t stream_hash;

    struct actions held; /* what is found before the proof */
    bool has_top_model, has_top_key;
    /* A call's tokens are booked to its first model, so other models wait for its own. */
    struct actions other_models;
    bool names_own_model;
    size_t depth; /* of objects */
    uint64_t output_max, choices, media_bytes;
    struct model_url url;
    bool is_in_medium, is_doubted;
    struct model_tools tools;
};

/* Of a body that is zeroed. */
void model_body_start(struct model_body *body, struct actions *actions, enum model_proof proof,
                      bool runs_agents);
void model_body_release(struct model_body *body);

/* Its context is the body. */
json_stream_visitor model_body_visit;

/* Where an action goes for now. It counts once the body is proven. */
struct actions *model_body_actions(struct model_body *body);
void model_body_prove(struct model_body *body);
/* The request's own. */
void model_body_add_model(struct model_body *body, struct slice name);
/* Adds those that still wait for it. This is due when nothing more will be read. */
void model_body_flush_models(struct model_body *body);
/* Servers may take the body for something other than what has been read. */
void model_body_doubt(struct model_body *body);

/* As in `struct model_call`. `size` is that of all that has been fed. */
uint64_t model_body_input(const struct model_body *body, uint64_t size);
uint64_t model_body_output_max(const struct model_body *body);
