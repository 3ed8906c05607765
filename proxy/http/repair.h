/*
 * Makes clean fields of what a sloppy origin sent, in any version of HTTP. It works in place and
 * before the leak guard, so what is scanned is what the agent gets.
 */
#pragma once

#include "tokenizer/base/http_message.h"

/* A tab is none. */
bool repair_finds_control(struct slice text);
/* Puts a space for each control character of `text`, which lies in the head's own text. Trims. */
struct slice repair_text(struct http_head *head, struct slice text);

enum repaired_length {
    LENGTH_UNKNOWN,
    LENGTH_KNOWN,
    LENGTHS_DIFFER,
};

/* Leaves one Content-Length of plain digits and sets `length`, or else leaves none. */
enum repaired_length repair_length(struct http_head *head);
/* Removes the framing fields, which mean nothing after a body. */
void repair_trailers(struct http_head *trailers);
