/* What the children's main functions share. */
#pragma once

#include "proxy/audit/metrics.h"
#include "proxy/node/control.h"
#include "proxy/node/settings.h"

/* Maps the counters for the life of the process, and closes their file. */
MUST_CHECK struct metrics *child_map_metrics(int file, int protection, struct error *error);
/* For keyd and the worker: as settings_read, and it maps the counters that they share. */
MUST_CHECK bool child_read_settings(struct node_settings *settings, struct overlay *overlay,
                                    struct metrics **metrics, struct error *error);
/* Raises the limit as far as it goes, and returns how many the process may have. */
size_t child_claim_descriptors(void);

/* The system's roots and the upstream CAs. */
MUST_CHECK struct trust *child_load_trust(const struct node_settings *settings,
                                          struct error *error);

/*
 * Says that it is ready, and runs the loop until that stops or the supervisor says so. `obey` may
 * be NULL.
 */
typedef void child_handler(void *context, enum control_kind kind);
MUST_CHECK bool child_serve(struct loop *loop, child_handler *obey, void *context,
                            struct error *error);

MUST_CHECK bool run_worker(const char *argument, struct error *error);
/*
 * SUBPROCESS_FETCH, with the settings of settings_write_keyless. It reads stdin, writes stdout and
 * confines itself. An error goes to the server's stderr.
 */
MUST_CHECK bool run_fetch(const struct node_settings *settings, struct error *error);
