#include <stdlib.h>

#include "proxy/inspect/framer.h"
#include "proxy/net/tls.h"

struct tunnel_framer {
    struct framer framer;
    const struct host *host; /* NULL once there is nothing more to check */
    struct buffer opening;
};

static struct tunnel_framer *self_of(struct framer *framer)
{
    return CONTAINER_OF(framer, struct tunnel_framer, framer);
}

/* With no name, a shared front end would pick a site by what we cannot see. */
static bool names(const char *sni, const struct host *host)
{
    struct host named;
    return sni[0] ? host_parse(slice_of(sni), &named) && host_equal(&named, host) : host->is_ip;
}

static enum guard_status move(struct framer *framer, struct slice *input, struct buffer *output)
{
    struct tunnel_framer *self = self_of(framer);
    struct slice part = slice_take(*input, FRAMER_PIECE_MAX);
    if (!part.length)
        return GUARD_HUNGRY;
    *input = slice_drop(*input, part.length);
    buffer_append(self->host ? &self->opening : output, part);
    if (self->opening.failed)
        return GUARD_OVERLOADED;
    if (!self->host)
        return GUARD_BUSY;

    struct slice opening = buffer_view(&self->opening);
    char sni[HELLO_NAME_SIZE];
    enum io state = hello_read_name(opening, sni);
    if (state == IO_WAIT && opening.length < HELLO_MAX)
        return GUARD_BUSY;
    if (state != IO_CLOSED && (state != IO_OK || !names(sni, self->host)))
        return framer_give_up(framer, "its TLS handshake does not name that host");
    buffer_append(output, opening);
    buffer_release(&self->opening);
    self->host = NULL;
    return GUARD_BUSY;
}

static enum guard_status reach_edge(struct framer *framer, enum guard_edge edge,
                                    struct buffer *output)
{
    (void)output;
    if (edge == GUARD_END && buffer_length(&self_of(framer)->opening))
        return framer_give_up(framer, "it ends within a TLS handshake");
    return edge == GUARD_END ? GUARD_DONE : GUARD_HUNGRY;
}

static void destroy(struct framer *framer)
{
    buffer_release(&self_of(framer)->opening);
    free(self_of(framer));
}

struct framer *framer_tunnel_new(const struct host *host)
{
    static const struct framer_methods methods = {move, reach_edge, destroy};
    struct tunnel_framer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct tunnel_framer){
        {.methods = &methods}, host, BUFFER_UP_TO(HELLO_MAX + FRAMER_PIECE_MAX)};
    return &self->framer;
}
