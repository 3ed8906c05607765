/* Searching one text with a matcher, escapes aside. For the scanner's own use. */
#pragma once

#include "tokenizer/scan/form.h"
#include "tokenizer/scan/matcher.h"

struct hit {
    const struct matcher_entry *entry;
    const struct form *form; /* NULL for the entry's placeholder */
    struct slice block;      /* within the entry's value */
    struct form_place place; /* within the text */
};

struct hit_search {
    struct slice text;
    bool nocase;
    void (*visit)(void *context, const struct hit *hit);
    void *context;
};

/* A NULL matcher finds nothing. */
void matcher_search(const struct matcher *matcher, const struct hit_search *search);
