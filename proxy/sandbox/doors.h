/*
 * The only ways through a sandbox's network namespace: sockets that are bound inside it and served
 * from outside, and the published ports. A process of its own joins the namespace to open them,
 * and stays to relay the ports. The sandbox cannot see it.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "tokenizer/base/error.h"

enum door {
    DOOR_PROXY, /* on 127.0.0.1, at a port of the kernel's choice */
    DOOR_HTTP,  /* this and the next at DNS_ANSWER, to which every name resolves */
    DOOR_HTTPS,
    DOOR_DNS_UDP, /* on 127.0.0.1, where a resolver looks by default */
    DOOR_DNS_TCP,
    DOOR_COUNT,
};

enum {
    DOORS_PUBLISHED_MAX = 64
};

struct published_ports {
    uint16_t items[DOORS_PUBLISHED_MAX];
    size_t count;
};

struct doorman {
    pid_t pid;
    int intercom;
};

#define DOORMAN_NONE ((struct doorman){.intercom = -1})

/* Forks, so call it before there are threads or secrets. The caller owns the sockets. */
MUST_CHECK bool doors_open(int network, const struct published_ports *ports,
                           int sockets[static DOOR_COUNT], struct doorman *doorman,
                           struct error *error);
/* Ends the published ports. Call it whether or not doors_open succeeded. */
void doorman_dismiss(struct doorman *doorman);
