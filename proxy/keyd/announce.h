/*
 * Tells the person who started `run` that a request waits for approval, on stderr. While a
 * full-screen program has the terminal, that is a bell, a notification and a title, and no text.
 */
#pragma once

struct cJSON;

/* On any thread. It returns at once. */
void announce_waiting(const struct cJSON *request);
