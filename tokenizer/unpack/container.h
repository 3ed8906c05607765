/* Reads the members of one container from a stream, a bounded step at a time. */
#pragma once

#include "tokenizer/unpack/decoder.h"
#include "tokenizer/unpack/signature.h"

enum {
    /* How many bytes before its signature a container may need: tar's magic lies this deep. */
    CONTAINER_LOOK_BACK = 257,
    /* A step that is offered this much input is never hungry. */
    CONTAINER_LOOK_AHEAD = 72 * 1024,
};

/* Any of these may come with output. */
enum container_status {
    CONTAINER_MORE,       /* step again */
    CONTAINER_HUNGRY,     /* step again once more input follows what is left */
    CONTAINER_MEMBER_END, /* step again; later output is another file's */
    /* These are final. */
    CONTAINER_END,         /* what is left of the input is not the container's */
    CONTAINER_UNREADABLE,  /* damaged */
    CONTAINER_UNSUPPORTED, /* encrypted, or of a kind that is not read */
    CONTAINER_NO_MEMORY,
};

struct container;

/* `before` is what precedes the signature, at which the input then starts. NULL without memory. */
MUST_CHECK struct container *container_new(enum container_kind kind, struct slice before,
                                           struct budget *budget);
void container_free(struct container **container);

MUST_CHECK enum container_status container_step(struct container *container, struct decoder_io *io);

/* Whether all that the input taken so far can reveal has been given as output. */
bool container_is_settled(const struct container *container);
/* Whether the input may stop here. */
bool container_may_end(const struct container *container);
/* What the step that left `io` so counts toward the limit on expansion. */
uint64_t container_cost(const struct container *container, const struct decoder_io *io);
/* How many of the bytes last taken may hold more than a settled container has given. */
size_t container_lag(const struct container *container);
/* How many bytes an unreadable container may have decoded in vain. */
size_t container_waste(const struct container *container);
/* After CONTAINER_UNSUPPORTED: static words that name what cannot be opened. */
const char *container_problem(const struct container *container);

const char *container_kind_name(enum container_kind kind);
