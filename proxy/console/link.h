/* A running console's token, and the link by which `coatcheck console url` passes it on. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/store/home.h"

enum {
    LINK_TOKEN_SIZE = 65
};

struct link {
    char token[LINK_TOKEN_SIZE];
    int pin; /* see board.h; start it as -1 */
};

/* Makes a token, and posts the link on the home's board. Withdraw it in any case. */
MUST_CHECK bool link_publish(struct link *link, const struct home *home,
                             const struct endpoint *address, struct error *error);
void link_withdraw(struct link *link);
/* In constant time. */
bool link_accepts(const struct link *link, struct slice token);

/* Appends a line for each console that is running on this home. */
MUST_CHECK bool link_list(const struct home *home, struct buffer *lines, struct error *error);
