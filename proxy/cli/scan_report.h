/*
 * What `scan` says: findings on stdout, as lines or as one JSON array, and on stderr what was not
 * scanned. Every path is masked first, since a name can hold a secret too.
 */
#pragma once

#include "proxy/cli/output.h"
#include "tokenizer/scan/scan.h"

enum scan_part {
    SCAN_PART_CONTENT,
    SCAN_PART_NAME,
};

struct scan_report {
    uint64_t files, findings, failures, unread;

    struct scan_rules rules;
    bool as_json;
    struct json_writer json;
    struct buffer json_text;
    struct error error; /* of the first output that was lost */
    struct slice path;
    enum scan_part part;
    struct buffer said; /* of this part: a line for each finding */
};

/* The report may not move afterwards. */
void scan_report_start(struct scan_report *report, const struct scan_rules *rules, bool as_json);
void scan_report_release(struct scan_report *report);

/* Returns rules that report to this part of `path`, which is borrowed until the next call. */
const struct scan_rules *scan_report_begin(struct scan_report *report, struct slice path,
                                           enum scan_part part);
void scan_report_skip(struct scan_report *report, struct slice path, const char *why);
void scan_report_failure(struct scan_report *report, struct slice path, const char *why);
/* False if any output was lost. */
MUST_CHECK bool scan_report_finish(struct scan_report *report, struct error *error);
