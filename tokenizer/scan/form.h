/*
 * The ways in which a block of a secret can be spelled. Base64 spells the same bytes in three ways,
 * by where they fall in its groups, so each such alignment is a form of its own.
 *
 * The characters that a block alone determines are its core, which is what gets indexed. A
 * character at either edge may share its bits with a neighbour; form_verify checks those bits too.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    /* A block with escapes, and that in base64 twice. */
    FORM_TEXT_MAX = 72,
    FORM_CORE_MAX = 128,
    FORM_ANCHOR = 16,
    /* FORMS begins with the plain form. */
    FORM_PLAIN = 0,
    FORM_HEX = 2,
    FORM_BASE64 = 3,
    /* The first forms: those in which even a value of a few bytes is looked for. */
    FORM_BASIC_COUNT = 9,
    /* The last forms: those with the twist FORM_WIDE. */
    FORM_WIDE_FIRST = 24,
    FORM_COUNT = 27,
};

enum form_twist {
    FORM_STRAIGHT,
    FORM_REVERSED,
    FORM_PLUS_FOR_SPACE, /* application/x-www-form-urlencoded */
    FORM_URL_ALPHABET,   /* RFC 4648 section 5 */
    FORM_WIDE,           /* ASCII in UTF-16, before it is encoded */
};

/* One encoding of RFC 4648. */
struct form_layer {
    uint8_t width; /* bits in a character; 0 where there is no layer */
    uint8_t lead;  /* bits of the data that come before its first whole character */
};

struct form {
    const char *name;
    char fill; /* a mask of these is still valid in this form */
    enum form_twist twist;
    struct form_layer outer, inner;
};

extern const struct form FORMS[FORM_COUNT];

/* Offsets in a text. */
struct form_place {
    size_t start, end;
};

/*
 * Spells the block's core, and may stop after FORM_ANCHOR characters. Returns its length, or 0 if
 * the twist changes nothing and another form has this core.
 */
size_t form_anchor(const struct form *form, struct slice block, char core[FORM_CORE_MAX]);

/* A bit for each form whose core of a block of this length, at most FORM_TEXT_MAX, has room. */
uint32_t form_all_that_fit(size_t length);

bool form_is_base64(const struct form *form);

/* Whether `text` spells all of `block` with the core at `at`, and if so where. */
bool form_verify(const struct form *form, struct slice block, struct slice text, size_t at,
                 struct form_place *place);
/* The same for a text that has lost its case. Only the core can be checked. */
bool form_verify_nocase(const struct form *form, struct slice block, struct slice text, size_t at,
                        struct form_place *place);

typedef void form_visit(void *context, struct slice bytes);

/*
 * The forms backwards: visits the bytes that each run of digits in `text` decodes to, in every
 * encoding and at every alignment. Each block that the text spells in an encoded form lies whole in
 * one of them. False without memory.
 */
MUST_CHECK bool form_decode_all(struct slice text, form_visit *visit, void *context);

/* An amount on either side of a block. */
struct form_reach {
    size_t before, after;
};

/* How many more characters it takes to spell so many `bytes` around a block of `length` bytes. */
struct form_reach form_reach(const struct form *form, size_t length, struct form_reach bytes);

/*
 * Escaping a block as common libraries do. Peeling cannot reach an escape inside base64, nor tell a
 * secret's own escapes from those that it gained, so these spellings are indexed beside the block.
 */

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
