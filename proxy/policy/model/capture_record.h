/* An endpoint that issues tokens, as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/record.h"

enum {
    CAPTURE_FIELDS_MAX = 8
};

#define CAPTURE_LIFETIME_USUAL "30d"

struct capture_record {
    struct record record; /* the name is the capture's id */
    char *pattern;
    char *agent;             /* NULL: all agents */
    struct text_list fields; /* JSON pointers */
    /* Of the secrets that it makes. */
    struct text_list hosts;
    struct text_list slots; /* empty: the credential headers */
    int64_t lifetime_ms;
};

/* A new capture for all agents, with a new id. Set its fields, hosts and lifetime, then put it. */
MUST_CHECK bool capture_record_init(struct capture_record *capture, const char *pattern,
                                    int64_t now_ms, struct error *error);
void capture_record_release(struct capture_record *capture);

/* A capture's pattern is read as broadly as a deny's, on one exact host. It borrows the text. */
MUST_CHECK bool capture_parse_pattern(const char *text, struct pattern *pattern,
                                      struct error *error);
MUST_CHECK bool capture_check_field(const char *pointer, struct error *error);
/* All that can be known without the store. */
MUST_CHECK bool capture_record_check(const struct capture_record *capture, struct error *error);

/* Whether the two are for the same endpoint and agents; and whether they also say the same. */
bool capture_record_conflicts(const struct capture_record *a, const struct capture_record *b);
bool capture_record_same(const struct capture_record *a, const struct capture_record *b);

extern const struct record_type capture_record_type;

struct capture_records {
    RECORD_ARRAY_OF(struct capture_record);
};

void capture_records_release(struct capture_records *captures);
