/*
 * Tells the person who started `run` that a request waits for approval, on stderr. While a
 * full-screen program has the terminal, that is a bell, a notification and a title, and no text.
 */
#pragma once

struct cJSON;

/* For an approval_observer, on any thread. It returns at once, and has no use for `context`. */
void announce_waiting(void *context, const struct cJSON *request);
