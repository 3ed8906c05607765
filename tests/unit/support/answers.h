/* Gives a model's answer to a reader, and says in a line what came of it. */
#pragma once

#include "proxy/action/model_answer.h"

/* In all of these texts, ' stands for ". */
#define EVENT(json) "data: " json "\n\n"

enum answer_ending {
    ENDS_WELL,
    IS_CUT,
};

/* Appends the text with its quotes put right. */
void append_quoted(struct buffer *out, const char *text);

/* As in "final 10+5+2r+1w bash({'a':1}) +1": input, output, the cache, steps and those omitted. */
void describe_answer(struct buffer *out, const struct model_answer *answer);

/* The result must be the same in pieces of many sizes, and all memory must come back. */
void read_answer(struct slice body, enum answer_ending ending, struct model_answer *answer);
void expect_bytes(struct slice body, enum answer_ending ending, const char *wanted);
void expect_answer(const char *body, const char *wanted);
void expect_cut_answer(const char *body, const char *wanted);
