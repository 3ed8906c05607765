/*
 * Answers IPC_ENROL: verifies the token, and has the admin layer make the agent. It never waits for
 * an issuer, but it does for the home's lock and the disk, and so has a channel of its own.
 */
#pragma once

#include "proxy/keyd/keyd.h"
#include "proxy/oidc/key_cache.h"

void keyd_enrol(struct keyd *keyd, struct ipc_enrolment *request);

/* For the verifier. Its context is keyd. */
oidc_fetch_start keyd_fetch_keys;
