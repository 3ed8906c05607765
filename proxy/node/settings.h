/*
 * All that a running proxy is told when it starts. A front end writes it once, into a file in
 * memory. The supervisor passes that to keyd and the worker each time it starts them, unread.
 */
#pragma once

#include "proxy/server/server.h"
#include "proxy/state/console_link.h"

enum {
    UPSTREAM_CAS_MAX = 64,
    CONSOLE_PEM_MIB_MAX = 1,
};

struct upstream_ca {
    const char *path;
    struct slice content; /* once it has been read back */
};

/* Start it as {0}. */
struct node_settings {
    struct server_options server; /* but for its overlay's built-in lists */
    const char *home_path;        /* NULL for the usual one */
    struct upstream_ca upstream_cas[UPSTREAM_CAS_MAX];
    size_t upstream_ca_count;
    struct text_list tls_hosts; /* by which clients reach the TLS listeners */
    int64_t drain_ms, upgrade_drain_ms;
    uint64_t log_file_size; /* 0: the default */

    bool has_console;
    struct listener_plan console;
    struct console_place console_place; /* whose address is set once that is bound */
    /* A file in memory with the operator's certificate and key. It is no part of the settings'. */
    bool has_console_certificate;
    int console_certificate;

    struct {
        char id[AUDIT_ID_SIZE]; /* empty under `serve` */
        const char *preset;     /* may be NULL */
        bool quiet;
    } run;
};

/* Makes every listener listen. Their addresses then have the ports that were chosen. */
MUST_CHECK bool settings_bind(struct node_settings *settings, struct error *error);
/* Closes the listeners, and frees all that it owns. */
void settings_release(struct node_settings *settings);

/* The file, or -1. It reads the upstream CAs, and then wipes and frees the open key. */
MUST_CHECK int settings_write(struct node_settings *settings, struct error *error);
/*
 * For subprocesses, from settings that have been read: a file with only the home's path and how
 * origins are reached, which is the upstream CAs, the redirects and the parent.
 */
MUST_CHECK int settings_write_keyless(const struct node_settings *settings, struct error *error);
/*
 * Fills both, which are zeroed and are to be released in any case. Texts point into a mapping that
 * stays for the life of the process. The listeners come without their sockets.
 */
MUST_CHECK bool settings_read(int file, struct node_settings *settings, struct overlay *overlay,
                              struct error *error);

/* The sockets of the agents' listeners go to a child in a row. This appends them to a list. */
size_t settings_list_sockets(const struct node_settings *settings, int *fds);
void settings_take_sockets(struct node_settings *settings, int first_fd);
