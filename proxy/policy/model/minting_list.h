/*
 * The calls of an API that mint, show or install a credential, as a preset lists them. Each is one
 * line, `[METHODS] PATH [NAME]...`. With names, it covers only a request whose query or body holds
 * them all, which is how a field of GraphQL or a parameter is listed. A line `!PATH` is an
 * exception: what lies there, such as a repository's files, is none of the list's calls. With a
 * host before it, its path starts at the root. A line `mask PATH KEY...` lets the call pass, and
 * masks the values of those JSON keys in its answer.
 */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* What the agent is told of such a call. */
#define MINTING_REFUSAL                                                                           \
    "This call would give the agent a credential that the proxy does not hold. The operator can " \
    "open it with a capture that covers the endpoint: see 'coatcheck capture --help'."

struct minting_call {
    char *line;
    enum {
        MINTING_REFUSED,
        MINTING_EXCEPTED,
        MINTING_MASKED,
    } effect;
    struct slice host; /* of an exception, within `line`; `*` for any, and empty if it names none */
    struct text_list methods; /* empty: all */
    char *glob;               /* the path, below any base path unless there is a host */
    struct text_list words;   /* its literal parts between slashes and stars, in lower case */
    struct slice names;       /* within `line`, with a space between them */
};

/* Owns all that it points to. Start it as {0}, and release it also after a failure. */
struct minting_list {
    struct minting_call *calls;
    size_t count;
};

MUST_CHECK bool minting_list_parse(struct minting_list *list, const struct text_list *lines,
                                   struct error *error);
void minting_list_release(struct minting_list *list);

MUST_CHECK bool minting_check_line(const char *line, struct error *error);
