#include "proxy/inspect/framer.h"

enum guard_status framer_step(struct framer *framer, struct slice *input, enum guard_edge edge,
                              struct buffer *output)
{
    size_t enough = buffer_length(output) + FRAMER_OUTPUT_ENOUGH;
    enum guard_status status = GUARD_BUSY;
    framer->step_is_over = false;
    for (int moves = 1; status == GUARD_BUSY && !framer->step_is_over; moves++) {
        status = framer->methods->move(framer, input, output);
        framer->step_is_over |= moves == FRAMER_MOVES_PER_STEP || buffer_length(output) >= enough;
    }
    if (status != GUARD_HUNGRY || edge == GUARD_FLOWING)
        return status;
    return framer->methods->reach_edge(framer, edge, output);
}

void framer_free(struct framer **framer)
{
    if (*framer)
        (*framer)->methods->free(*framer);
    *framer = NULL;
}

enum guard_status framer_scan(struct framer *framer, struct slice *bytes, enum guard_edge edge,
                              struct buffer *cleared)
{
    size_t before = bytes->length + buffer_length(cleared);
    enum guard_status status = guard_step(framer->guard, bytes, edge, cleared);
    framer->withheld += before - bytes->length - buffer_length(cleared);
    framer->step_is_over = status == GUARD_BUSY;
    return cleared->failed ? GUARD_OVERLOADED : status;
}

enum guard_status framer_end_message(struct framer *framer, struct buffer *cleared)
{
    /* At a silence the guard releases all, yet still finds a secret that spans two messages. */
    enum guard_status status = framer_scan(framer, &SLICE(""), GUARD_SILENCE, cleared);
    if (status == GUARD_HUNGRY && framer->withheld)
        return framer_give_up(framer, "a message ends where it cannot be judged");
    return status;
}

enum guard_status framer_give_up(struct framer *framer, const char *problem)
{
    framer->problem = problem;
    return GUARD_UNSCANNABLE;
}
