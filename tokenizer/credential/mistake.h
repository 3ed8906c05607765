/*
 * Mistakes in a value that a person pastes or a script supplies: a label or quotes around the key,
 * or text that is no key at all. Any of them could be somebody's real password, so nothing but
 * white space is mended here. A command refuses the value, and the operator can insist.
 */
#pragma once

#include "tokenizer/credential/credential.h"

/* Each is a bit. */
enum mistake_kind {
    MISTAKE_ELSEWHERE = 1, /* a reference to a secret, or its ciphertext */
    MISTAKE_SAMPLE = 2,    /* a sample, a masked key, or what a script prints for nothing */
    MISTAKE_MARKS = 4,     /* quotes, and characters that cannot be seen */
    MISTAKE_SPACE = 8,
    MISTAKE_LABEL = 16,  /* a variable's name, a header's, or a scheme of authorization */
    MISTAKE_NO_KEY = 32, /* an address, a path or prose, which the secret of a preset never is */
};

/* What is known to be wrong, as static text that completes "the value ...", or NULL. */
const char *mistake_find(struct slice value, unsigned sorts);

/* The settings of a secret that decide which mistakes matter to it. All is borrowed. */
struct mistake_context {
    const char *name;        /* the secret's, or NULL */
    const struct kind *kind; /* NULL if it names none */
    const struct text_list *slots;
    bool has_preset, guard_only;
    unsigned excused; /* sorts that are not looked for */
};

/*
 * White space is certain to be no part of a preset's key, or of any long token, and is taken off
 * `*value`. The error never quotes the value.
 */
MUST_CHECK bool mistake_check_text(struct slice *value, struct mistake_context context,
                                   struct error *error);
/* The same, and in the fields of a kind's document too. It may replace `*value`. */
MUST_CHECK bool mistake_check_secret(struct secret **value, struct mistake_context context,
                                     struct error *error);

/* Whether the leak guard can look for all of a value. A key that only signs never `travels`. */
MUST_CHECK bool mistake_check_guardable(const struct secret *value, bool travels,
                                        struct error *warning);
