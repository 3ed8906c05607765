/* What a peer learns from the bytes that the proxy sent it. */
#pragma once

#include "proxy/http/channel.h"

/* Appends the bytes, and then their messages without HTTP/1 or HTTP/2 framing and codings. */
void overhear(enum http_peer peer, struct slice wire, struct buffer *heard);
