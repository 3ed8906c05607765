/* For the tests of inspectors: running an inspection on a request that is written out. */
#pragma once

#include "proxy/action/inspection.h"

struct sample {
    const char *method;  /* NULL: POST */
    const char *url;     /* a whole one, or a target at https://example.com */
    const char *headers; /* lines of `Name: value`, which end in LF but for the last */
    const char *body;    /* NULL: it has none */
    size_t length;       /* of a body that holds a NUL */
    unsigned bound;
    enum inspected_form form;
    bool is_coded;
    bool has_start; /* the whole body is given as the hint */
    bool gives_up;  /* after the body, in place of finishing */
};

#define SAMPLE_JSON "Content-Type: application/json"
#define SAMPLE_BYTES(literal) .body = (literal), .length = sizeof(literal) - 1

/* It must not move once it has started. */
struct sample_run {
    struct inspection inspection;
    struct http_head *head;
    struct destination destination;
    struct budget budget;
};

/* Shows the inspectors the head, and none of the body. */
void sample_start(struct sample_run *run, struct sample sample);
/* That, and then the body in one piece, and its end. */
void sample_inspect(struct sample_run *run, struct sample sample);
/* All memory must come back. */
void sample_release(struct sample_run *run);

/* The actions so far, in order, with a space between them. It lasts until the next call. */
const char *sample_actions(const struct sample_run *run);

/*
 * The actions must be these. They, their URLs and the model call must be the same whether the body
 * comes whole, a byte at a time, or in random pieces.
 */
void sample_expect(struct sample sample, const char *actions);
