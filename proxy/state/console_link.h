/* A running console's token, and the link by which `coatcheck console url` passes it on. */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/store/home.h"

struct console_link {
    char token[CONSOLE_TOKEN_SIZE];
    int lock_fd; /* see lease_table.h; start it as -1 */
};

/* Makes a token, and puts the link in the home's lease table. Withdraw it in any case. */
MUST_CHECK bool link_publish(struct console_link *link, const struct home *home,
                             const struct endpoint *address, struct error *error);
/* The token goes on working, but no command shows it any more. */
void link_withdraw(struct console_link *link);

/* The time that it takes tells nothing of the token. */
bool link_has_token(const struct console_link *link, struct slice text);
/* By which the console knows the token. False without memory. */
MUST_CHECK bool console_token_digest(struct slice token,
                                     unsigned char digest[static SECRET_DIGEST_SIZE]);

/* Appends a line for each console that is running on this home. */
MUST_CHECK bool link_list(const struct home *home, struct buffer *lines, struct error *error);
