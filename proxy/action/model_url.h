/*
 * A string that stands where a provider takes a URL. It may also be the id of a file, or the file
 * itself as megabytes of base64, so it is read in pieces and only its start is kept.
 */
#pragma once

#include "proxy/policy/model/action.h"

/* Set `length` to 0 to start one. */
struct model_url {
    uint64_t length;
    char start[2 * ACTION_URL_MAX];
};

void model_url_append(struct model_url *url, struct slice piece);
/* Whether it is a `data:` URL, base64 or an id, to judge by its start. */
bool model_url_is_inline(const struct model_url *url);
/* Adds the fetch that the whole string asks for, if any. */
void model_url_add_fetch(const struct model_url *url, enum fetch_use use, struct actions *actions);
