/* The lists of HTTP methods that narrow a rule or a secret. An empty list means every method. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* Adds each method of a list like `get,POST`, in upper case. */
MUST_CHECK bool methods_parse(struct text_list *methods, const char *text, struct error *error);
MUST_CHECK bool methods_check(const struct text_list *methods, struct error *error);

/* The methods that a server might take one request for. */
struct request_methods {
    struct slice own;
    uint64_t overrides; /* a bit for each method */
    bool sends_content; /* its own method only reads, yet it has a body or opens a WebSocket */
};

#define METHODS_ALL UINT64_MAX

/* In any case. */
bool methods_is_known(struct slice name);
/* A known method in upper case, and any other as it is. */
struct slice methods_spell(struct slice name);
/* GET, HEAD and OPTIONS, which open no way for content. With content, each is a POST too. */
bool methods_only_reads(struct slice name);

/* Adds each word of `text`, in any case. */
void methods_add_overrides(struct request_methods *request, struct slice text);

/*
 * GET includes HEAD. What opens must cover all of the request's methods, and minds the case of its
 * own. What closes need cover only one, in any case.
 */
bool methods_open(const struct text_list *methods, struct request_methods request);
bool methods_close(const struct text_list *methods, struct request_methods request);

/* Whether a server might answer with the request itself. */
bool methods_echo(struct request_methods request);

/* Whether a list can open the request; if so, methods_append_list gives the shortest that does. */
bool methods_can_list(struct request_methods request);
void methods_append_list(struct buffer *out, struct request_methods request);

/* Those beside its own that a request counts as, with OTHER for any that no list can name. */
struct methods_text {
    char text[384];
};
void methods_name_others(struct request_methods request, struct methods_text *others);
