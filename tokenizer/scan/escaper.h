/*
 * Escaping a block as common libraries do. Peeling cannot reach an escape inside base64, nor tell a
 * secret's own escapes from those that it gained, so these spellings are indexed beside the block.
 */
#pragma once

#include "tokenizer/scan/form.h"

enum {
    ESCAPER_COUNT = 7
};

struct escaped {
    const char *name; /* as in findings */
    size_t length;
    char bytes[FORM_TEXT_MAX];
};

/* Gives the distinct spellings that differ from the block and fit. The caller wipes them. */
size_t escaper_spell(struct slice block, struct escaped spellings[ESCAPER_COUNT]);
/* As `openssl pkey -text` prints a number, "0a:1b". It is at most a third of FORM_TEXT_MAX long. */
void escaper_spell_number(struct slice number, struct escaped *spelling);
