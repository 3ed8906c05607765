/*
 * The one process of a running proxy that holds the store and the lasting keys. It has no network.
 * It answers the requests of proxy/ipc/request.h, and expects that whoever sends them may have been
 * taken over.
 */
#pragma once

#include "ca/signer.h"
#include "proxy/api/api.h"
#include "proxy/audit/metrics.h"
#include "proxy/policy/snapshot/overlay.h"
#include "proxy/state/console_link.h"

enum keyd_client {
    KEYD_WORKER,
    KEYD_CONSOLE,
};

/* All of it must outlive keyd. */
struct keyd_setup {
    const struct home *home;
    /* If it names an agent, as under `run`, the worker may speak for no other. */
    const struct overlay *overlay;
    struct metrics *metrics;
    struct health_signs *health;         /* where it reports; may be NULL */
    const struct console_place *console; /* NULL if there is none */
    const struct ip *tls_addresses;      /* of the listeners of --listen-tls */
    size_t tls_address_count;
    struct text_list tls_hosts; /* of --tls-host, which every leaf for those listeners names */
    bool announces_approvals;
    bool sweeps; /* it removes the agents that have expired, and counts stale secrets */
    /* Told, on any thread, of a client that broke the protocol. It has been cut off. */
    void (*reject)(enum keyd_client client, const char *reason);
    subprocess_start *start_subprocess; /* NULL under `run` */
    command_lookup *look_up_command;
};

struct keyd {
    struct keyd_setup setup;
    struct ca_signer *signer;
    struct console_link link;
    struct api api;
    struct sweeper *sweeper;
    struct oidc_verifier *verifier;
    _Atomic int64_t reminded_ms; /* when the CA's expiry was last looked at */
};

/* Loads the CA, and publishes the console's link. Release it even if this fails. */
MUST_CHECK bool keyd_start(struct keyd *keyd, const struct keyd_setup *setup, struct error *error);
/* After its sessions have ended. */
void keyd_release(struct keyd *keyd);

/* Has the signer use the CA that is stored now. */
MUST_CHECK bool keyd_load_ca(struct keyd *keyd, struct error *error);
/* Warns on stderr if the CA will soon expire, at most once a day. */
void keyd_remind_of_expiry(struct keyd *keyd);
/* Notes what keyd knows of the server's health, and that it is alive. */
void keyd_report_health(struct keyd *keyd);
