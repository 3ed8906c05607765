#include "proxy/cli/scan_report.h"

#include <inttypes.h>

#include "proxy/base/text.h"
#include "proxy/cli/output.h"
#include "tokenizer/scan/detect.h"

static const char *mask_path(const struct scan_report *report, struct slice path,
                             struct buffer *copy)
{
    const struct scan_rules quiet = {.shared = report->rules.shared};
    buffer_append(copy, path);
    if (!buffer_length(copy) || scan_mask(&quiet, buffer_bytes(copy), path.length) == SCAN_FAILED)
        return "";
    credential_mask(&quiet, buffer_bytes(copy), path.length);
    return buffer_string(copy);
}

static bool is_new(struct scan_report *report, const struct finding *finding)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&line, "\n%s\t%s\n", finding->name ? finding->name : "", finding->encoding);
    if (!line.failed && slice_contains(buffer_view(&report->said), buffer_view(&line)))
        return false;
    buffer_append(&report->said, buffer_view(&line));
    return true;
}

static void add_object(struct scan_report *report, const char *file, const struct finding *finding)
{
    struct json_writer *json = &report->json;
    json_open(json, NULL, '{');
    json_string(json, "file", file);
    json_string(json, "kind", finding_kind_name(finding->kind));
    json_string(json, "secret", finding->name);
    json_string(json, "where", report->part == SCAN_PART_NAME ? "name" : "content");
    json_string(json, "encoding", finding->encoding);
    json_close(json, '}');
}

static void print_line(struct scan_report *report, const char *file, const struct finding *finding)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    text_append_printable(&line, slice_of(file));
    buffer_printf(&line, ": %s%s (%s)%s\n",
                  finding->kind == FINDING_CREDENTIAL ? "unregistered " : "", finding->name,
                  finding->encoding, report->part == SCAN_PART_NAME ? ", in its name" : "");
    struct error error;
    if (!output_text(&line, &error) && !report->error.text[0])
        report->error = error;
}

static void note(void *context, const struct finding *finding)
{
    struct scan_report *report = context;
    if (finding->kind == FINDING_PLACEHOLDER || !is_new(report, finding))
        return;
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(OUTPUT_MAX);
    const char *file = mask_path(report, report->path, &copy);
    bool is_unread = finding->kind == FINDING_UNREADABLE_CONTAINER;
    if (is_unread)
        text_notice("%s: a container (%s) is damaged, encrypted or of a kind that is not read",
                    file, finding->encoding);
    report->unread += is_unread;
    report->findings += !is_unread;
    if (report->as_json)
        add_object(report, file, finding);
    else if (!is_unread)
        print_line(report, file, finding);
}

void scan_report_start(struct scan_report *report, const struct scan_rules *rules, bool as_json)
{
    *report = (struct scan_report){
        .rules = *rules,
        .as_json = as_json,
        .json = {&report->json_text, .is_indented = true},
        .json_text = BUFFER_UP_TO(OUTPUT_MAX),
        .said = BUFFER_UP_TO(OUTPUT_MAX),
    };
    report->rules.sink = (struct finding_sink){note, report};
    json_open(&report->json, NULL, '[');
}

void scan_report_release(struct scan_report *report)
{
    buffer_release(&report->json_text);
    buffer_release(&report->said);
}

const struct scan_rules *scan_report_begin(struct scan_report *report, struct slice path,
                                           enum scan_part part)
{
    report->path = path;
    report->part = part;
    buffer_clear(&report->said);
    return &report->rules;
}

void scan_report_skip(struct scan_report *report, struct slice path, const char *why)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(OUTPUT_MAX);
    text_notice("skipped %s: %s", mask_path(report, path, &copy), why);
}

void scan_report_failure(struct scan_report *report, struct slice path, const char *why)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(OUTPUT_MAX);
    const char *file = mask_path(report, path, &copy);
    report->failures++;
    text_notice("cannot scan %s: %s", file, why);
    json_open(&report->json, NULL, '{');
    json_string(&report->json, "file", file);
    json_string(&report->json, "kind", "unscannable");
    json_string(&report->json, "reason", why);
    json_close(&report->json, '}');
}

bool scan_report_finish(struct scan_report *report, struct error *error)
{
    json_close(&report->json, ']');
    if (report->error.text[0])
        return error_set(error, "%s", report->error.text);
    if ((report->as_json && !output_json(&report->json, error)) || !output_flush(error))
        return false;
    text_notice("files scanned: %" PRIu64 ", findings: %" PRIu64 ", not scannable: %" PRIu64
                ", containers not opened: %" PRIu64,
                report->files, report->findings, report->failures, report->unread);
    return true;
}
