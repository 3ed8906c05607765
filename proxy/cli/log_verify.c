/* `log verify`. */
#include <inttypes.h>

#include "proxy/audit/verify.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"

enum {
    REMARKS_SHOWN_MAX = 100 /* of problems, and again of notes */
};

struct report {
    bool as_json;
    struct json_writer json;
    struct buffer text;
    uint64_t problems, notes;
};

static void report_release(struct report *report)
{
    json_release(&report->json);
    buffer_release(&report->text);
}

static void add_remark(void *context, const struct audit_remark *remark)
{
    struct report *report = context;
    if (++*(remark->is_problem ? &report->problems : &report->notes) > REMARKS_SHOWN_MAX)
        return;
    if (report->as_json) {
        json_open(&report->json, NULL, '{');
        json_bool(&report->json, "problem", remark->is_problem);
        json_string(&report->json, "file", remark->file);
        json_number(&report->json, "line", remark->line);
        json_string(&report->json, "text", remark->text);
        json_close(&report->json, '}');
        return;
    }
    buffer_printf(&report->text, "audit/%s", remark->file);
    if (remark->line)
        buffer_printf(&report->text, ":%" PRIu64, remark->line);
    buffer_printf(&report->text, ": %s%s\n", remark->is_problem ? "" : "note: ", remark->text);
}

static bool print_json(struct json_writer *json, const struct audit_totals *totals,
                       struct error *error)
{
    json_close(json, ']');
    json_bool(json, "intact", !totals->problems);
    json_number(json, "problems", totals->problems);
    json_number(json, "chains", totals->chains);
    json_number(json, "files", totals->files);
    json_number(json, "records", totals->lines);
    json_number(json, "unsigned", totals->unsigned_lines);
    json_close(json, '}');
    return json_print(json, error);
}

static void add_count(struct buffer *text, const char *before, uint64_t count, const char *noun)
{
    buffer_printf(text, "%s%" PRIu64 " %s%s", before, count, noun, count == 1 ? "" : "s");
}

static bool print_text(struct report *report, const struct audit_totals *totals,
                       struct error *error)
{
    struct buffer *text = &report->text;
    if (report->problems > REMARKS_SHOWN_MAX || report->notes > REMARKS_SHOWN_MAX)
        buffer_printf(text, "Only the first %d problems and notes are shown.\n", REMARKS_SHOWN_MAX);
    if (totals->problems)
        add_count(text, "The log is damaged: ", totals->problems, "problem");
    add_count(text, totals->problems ? " in " : "The log is intact: ", totals->lines, "record");
    add_count(text, ", ", totals->files, "file");
    add_count(text, ", ", totals->chains, "chain");
    if (totals->unsigned_lines)
        buffer_printf(text, "; %" PRIu64 " not signed", totals->unsigned_lines);
    buffer_append_text(text, ".\n");
    return output_text(text, error);
}

static bool run_verify(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(report_release)
    struct report report = {
        .as_json = call_switch(call, &json_option, false),
        .json = JSON_WRITER_EMPTY,
        .text = BUFFER_UP_TO(OUTPUT_MAX),
    };
    json_open(&report.json, NULL, '{');
    json_open(&report.json, "remarks", '[');
    struct audit_totals totals;
    struct error error;
    if (!audit_verify(home, add_remark, &report, &totals, &error))
        return error_set(&call->error, "%s", error.text);
    return (report.as_json ? print_json(&report.json, &totals, &call->error)
                           : print_text(&report, &totals, &call->error)) &&
           !totals.problems;
}

const struct command log_verify_command = {
    .name = "log verify",
    .summary = "Check that the audit log has not been altered",
    .details = "Finds edited, removed and reordered records and removed files, names the place,\n"
               "and then exits with 1. A note says where no signature vouches for the records.",
    .example = "coatcheck log verify",
    .options = OPTIONS(&json_option),
    .run = run_verify,
};
