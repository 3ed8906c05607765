/*
 * One direction of a gRPC call. Plain messages stream. A compressed one is held whole, since its
 * length comes first: it goes on as it came if it is clean, and otherwise decoded and masked.
 */
#pragma once

#include "proxy/inspect/framer.h"
#include "tokenizer/base/http_message.h"

/* gRPC itself, and not gRPC-Web, whose framing differs. */
bool grpc_is_body_of(const struct http_head *head);

/* NULL without memory. */
MUST_CHECK struct framer *framer_grpc_new(const struct http_head *head,
                                          const struct guard_options *options);
