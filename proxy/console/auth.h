/* Who may ask the console what. */
#pragma once

#include "proxy/console/link.h"
#include "tokenizer/base/http_message.h"

/* Why a browser must have been misled into this request, or NULL. `name` may be NULL. */
const char *gate_find_forgery(const struct http_head *request, const struct host *name);

/* A cookie would also go to every other port of this host, so there is none. */
bool gate_has_bearer(const struct http_head *request, const struct link *link);
bool gate_has_link(struct slice query, const struct link *link);
