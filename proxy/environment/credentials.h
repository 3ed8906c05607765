/*
 * All that an agent needs, as one JSON object. Whoever has the store writes it, and whoever is to
 * print it reads it: `env` does both, and a remote `env` or `enrol` only the second.
 *
 *   agent, expires   its name, and an RFC 3339 time or null
 *   variables        in order, with paths in AGENT_FOLDER
 *   files            the content of each login file, by the variable that names it
 *   ca, ca_sha256    the PEM to trust, and the fingerprint of the certificate that signs
 *   warnings         a list of texts
 *
 * It holds the agent's key, and no secret. Whoever hands it out must first have that recorded.
 */
#pragma once

#include "proxy/base/proxy_url.h"
#include "proxy/environment/environment.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/store/store.h"
#include "tokenizer/base/json_writer.h"

enum {
    CREDENTIALS_MAX = 8 * 1024 * 1024
};

/*
 * Writes the object as the next value, or nothing if it fails. `proxy` is where the agent finds the
 * proxy. The agent need not be stored yet, but its secrets must.
 */
MUST_CHECK bool credentials_write(struct json_writer *json, struct store_txn *txn,
                                  const struct agent_record *agent, const struct destination *proxy,
                                  struct error *error);
/* Only the variables, with paths in `folder`. */
MUST_CHECK bool credentials_get_environment(struct environment *environment, struct store_txn *txn,
                                            const struct agent_record *agent,
                                            const struct destination *proxy, const char *folder,
                                            struct error *error);

/* How the log tells of credentials that are handed out: for the summary of ADMIN_DISCLOSE_KEY. */
struct handout {
    char summary[sizeof "setup proxy=" + sizeof(struct proxy_url)];
};

/* `way` is "env" or "setup". */
struct handout handout_of(const char *way, const struct destination *proxy);

/* Start it as {0}, and release it in any case. */
struct credentials {
    struct environment environment;
    struct public_ca ca;
    struct text_list warnings;
};

/*
 * The text may be hostile. What is read names no path to write to, and each variable prints as one
 * line. No error quotes a value.
 */
MUST_CHECK bool credentials_read(struct credentials *credentials, struct slice text,
                                 struct error *error);
void credentials_release(struct credentials *credentials);
