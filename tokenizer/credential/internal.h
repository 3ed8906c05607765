/* What the kinds share: reading a value that is JSON, and the parts of a token request. */
#pragma once

#include "tokenizer/credential/credential.h"
#include "tokenizer/secret_private.h"

/* Only ASCII, with no space or control character, so that it cannot break a header. */
bool is_one_word(const struct secret *part);

/* The error says what the text is, if it is not a JSON object. */
MUST_CHECK bool check_object(struct slice text, struct error *error);
/* Appends a private key, given in any form, as PEM that can sign. */
MUST_CHECK bool accept_private_key(struct slice given, struct buffer *value, struct error *error);

/* The value at `pointer` as it is written, quotes and all. Empty if there is none, or no JSON. */
struct slice member_find(struct slice json, const char *pointer);
/* A number above zero at `pointer`, in quotes or not. 0 for anything else. */
double member_number(struct slice json, const char *pointer);
/* A time at `pointer`: RFC 3339, or seconds or milliseconds since 1970. 0 for anything else. */
int64_t member_moment_ms(struct slice json, const char *pointer);
/* The string that an object has under `name`. `*part` stays NULL if it has none. */
MUST_CHECK bool member_read(struct slice json, const char *name, bool required,
                            struct secret **part, struct error *error);

/* As signing_set_field, for the target. */
MUST_CHECK bool signing_set_target(struct signing *signing, const struct buffer *value);

MUST_CHECK bool token_check_option(const char *text, struct error *error);
/* Appends the values of --scope, with spaces between. */
MUST_CHECK bool token_append_scopes(struct buffer *out, const struct text_list *options,
                                    struct error *error);
/* Appends a placeholder that looks like a token. The second begins as the vendor's tokens do. */
MUST_CHECK bool token_make_placeholder(struct buffer *out);
MUST_CHECK bool token_make_prefixed_placeholder(struct buffer *out, struct slice prefix);
