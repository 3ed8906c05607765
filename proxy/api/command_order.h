/*
 * What keyd tells the process that runs a command for POST /v1/commands: see proxy/cli/served.h.
 * keyd has found that the actor may run the command of that name. The rest is as it was sent.
 */
#pragma once

#include "proxy/admin/authority.h"
#include "proxy/ipc/wire.h"

enum {
    /* A policy file of 16 MiB fits, in base64. */
    COMMAND_BODY_MAX = 24 * 1024 * 1024,
    COMMAND_ORDER_MAX = 2 * COMMAND_BODY_MAX,
};

/* Finds what a command asks of a role. It fails for one that no server runs. */
typedef bool command_lookup(const char *name, enum permission *needs, struct error *error);

/* Start it as {0}. What is read borrows from the message, but for the list. */
struct command_order {
    struct actor actor;
    const char *name;
    struct text_list arguments;
    uint16_t columns; /* 0 if the output goes to no terminal */
    struct slice inputs;
    const char *unread; /* may be NULL */
};

void command_order_wire(struct wire *wire, struct command_order *order);
void command_order_release(struct command_order *order);
