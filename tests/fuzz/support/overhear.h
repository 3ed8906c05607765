/* What a peer learns from the bytes that the proxy sent it. */
#pragma once

#include "proxy/http/channel.h"

/*
 * Appends each message, without its framing, masks and codings too. They are kept apart, since
 * the next one's first byte can complete by chance a block that the guard rightly let pass.
 */
void overhear(enum http_peer peer, struct slice wire, struct buffer *heard);
