/*
 * Name look-ups for a worker, which cannot open the files that getaddrinfo reads. The resolver's
 * process forks for each, and the child confines itself before it asks. So what parses a DNS
 * server's answer can read no key, and is gone when it has answered.
 *
 * A request is a host with a pipe for the answer. The socket thus carries no state, and one that
 * the supervisor keeps open serves again when either process has been restarted.
 */
#pragma once

#include "proxy/net/resolver.h"
#include "tokenizer/base/error.h"

/* In the worker: a resolver_source, with the socket as its context. */
void lookup_ask(void *socket, const struct host *host, struct resolution *result);

/* In the resolver, which must have no other thread: starts on the next request, or waits for it. */
void lookup_serve(int socket);

/* From here on this process can open only what getaddrinfo reads, where the kernel has Landlock. */
MUST_CHECK bool lookup_restrict_files(struct error *error);
