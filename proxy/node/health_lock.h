/*
 * How a supervisor tells `doctor` of its server's health: it keeps a shared lock on one byte of the
 * home's folder, whose offset is the `enum health`. That takes no console, no keyd, no store and no
 * room on the disk, any of which may be what is missing, and it ends with the process.
 */
#pragma once

#include "proxy/audit/health.h"
#include "tokenizer/base/error.h"

/* Start it as {.fd = -1}. Closing that ends it. */
struct health_lock {
    int fd;
    enum health health;
};

/* `home_path` may be NULL, for the usual one. If there is no home yet, a later call mends that. */
void health_lock_update(struct health_lock *lock, const char *home_path, enum health health);
/* Whether any server of the home is in that state. */
MUST_CHECK bool health_lock_test(const char *home_path, enum health health, bool *is_held,
                                 struct error *error);
