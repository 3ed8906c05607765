/*
 * What a running console makes known on its home: the link with its token, which `coatcheck console
 * url` passes on, and its place, from which every server keeps its agents.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/store/home.h"

enum {
    CONSOLE_HOSTS_MAX = 64,
    CONSOLE_NAMES_MAX = 1024,
};

/* Start it as {0}. Hosts are in their canonical form, and addresses have no brackets. */
struct console_place {
    struct endpoint address;
    bool has_tls;
    struct text_list hosts;     /* from --console-host */
    struct text_list certified; /* all that its certificate names, if that is from our CA */
};

/* Servers of two versions can share a home, so a later one may only add to the end of this. */
void console_place_wire(struct wire *wire, struct console_place *place);
void console_place_release(struct console_place *place);

struct console_link {
    char token[CONSOLE_TOKEN_SIZE];
    /* See lease_table.h. The place has a lease of its own, which can outlast the token's. */
    int lock_fd, place_lock_fd;
};

#define CONSOLE_LINK_NONE ((struct console_link){.lock_fd = -1, .place_lock_fd = -1})

/* Makes a token, and puts the link and the place in the lease table. Withdraw it in any case. */
MUST_CHECK bool link_publish(struct console_link *link, const struct home *home,
                             const struct console_place *place, struct error *error);
/* The token goes on working, but no command shows it any more. */
void link_withdraw(struct console_link *link);

/* The time that it takes tells nothing of the token. */
bool link_has_token(const struct console_link *link, struct slice text);
/* By which the console knows the token. False without memory. */
MUST_CHECK bool console_token_digest(struct slice token,
                                     unsigned char digest[static SECRET_DIGEST_SIZE]);

/* Appends a line for each console that is running on this home. */
MUST_CHECK bool link_list(const struct home *home, struct buffer *lines, struct error *error);
/* Visits the place of each, until one returns false. */
typedef bool place_visitor(void *context, const struct console_place *place, struct error *error);
MUST_CHECK bool link_each_place(const struct home *home, place_visitor *visit, void *context,
                                struct error *error);
