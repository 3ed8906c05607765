/*
 * An exemption is a person's yes that lasts for a time. An `ask` rule keeps a list of them, in
 * which the subject is an agent at a destination. An agent keeps one for --ask-unlisted, in which
 * it is a destination.
 */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

enum {
    EXEMPTION_DESTINATION_SIZE = sizeof "https://" + AUTHORITY_TEXT_SIZE
};

/* Exactly this scheme, host and port. It also reads as a pattern. */
void exemption_name_destination(const struct destination *destination,
                                char name[static EXEMPTION_DESTINATION_SIZE]);

struct exemption_subject {
    const char *agent_uid; /* NULL in an agent's own list */
    const char *destination;
};

/* It borrows from an item of a list. All zeros is none. */
struct exemption {
    struct slice agent_uid, destination;
    const char *person; /* who gave it; perhaps empty */
    int64_t end_ms;
};

struct exemption exemption_read(const char *text);
/* The subject's, if it has not run out. */
struct exemption exemption_find(const struct text_list *exemptions,
                                struct exemption_subject subject, int64_t now_ms);
/* Replaces the subject's exemption, and drops those that have run out. */
MUST_CHECK bool exemption_issue(struct text_list *exemptions, struct exemption_subject subject,
                                const char *person, int64_t now_ms, int64_t duration_ms,
                                struct error *error);
