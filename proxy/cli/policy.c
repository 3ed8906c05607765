/* `policy export` and `policy apply`. */
#include <inttypes.h>

#include "proxy/admin/change.h"
#include "proxy/admin/policy_apply.h"
#include "proxy/admin/policy_read.h"
#include "proxy/base/clock.h"
#include "proxy/base/duration.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/doubts.h"
#include "proxy/cli/output.h"
#include "proxy/cli/policy_replay.h"
#include "proxy/cli/table.h"
#include "tokenizer/scan/scan.h"

enum {
    REPLAYED_MAX = 100 * 1000
};

static const struct cli_option dry_run_option = {
    .name = "dry-run",
    .help = "Change nothing; also show the requests it would decide otherwise",
};
static const struct cli_option since_option = {
    .name = "since",
    .value = "WHEN",
    .help = "With --dry-run: the requests to try; by default 7d",
};

static bool run_export(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    SCOPED(json_free) cJSON *document = txn ? policy_export(txn, &call->error) : NULL;
    store_abort(&txn);
    if (!document)
        return false;
    SCOPED(buffer_release) struct buffer printed = BUFFER_UP_TO(OUTPUT_MAX);
    struct json_writer json = {&printed, .is_indented = true};
    policy_write(&json, NULL, document);
    return output_json(&json, &call->error);
}

const struct command policy_export_command = {
    .name = "policy export",
    .summary = "Print the agents, rules, captures and secrets' settings as JSON",
    .details = "It holds no secret's value and no agent's key, so it can go into version control.",
    .example = "coatcheck policy export > policy.json",
    .options = OPTIONS(&json_option),
    .run = run_export,
};

struct application {
    cJSON *document;
    struct text_list changes;
    struct text_list unlisted_secrets;
    struct text_list doubts;
    struct snapshot *before, *after;
    struct replay replay;
};

static void application_release(struct application *application)
{
    cJSON_Delete(application->document);
    text_list_clear(&application->changes);
    text_list_clear(&application->unlisted_secrets);
    text_list_clear(&application->doubts);
    snapshot_release(&application->before);
    snapshot_release(&application->after);
    counter_map_release(&application->replay.differences);
}

static const cJSON *first_secret(const cJSON *document)
{
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(document, "secrets");
    return list ? list->child : NULL;
}

static const cJSON *find_secret(const cJSON *document, struct slice name)
{
    const cJSON *item = first_secret(document);
    while (item && !slice_equal(audit_json_text(item, "name"), name))
        item = item->next;
    return item;
}

static bool note_unlisted(struct application *application, const cJSON *exported,
                          struct error *error)
{
    if (!cJSON_GetObjectItemCaseSensitive(application->document, "secrets"))
        return true;
    for (const cJSON *item = first_secret(exported); item; item = item->next) {
        struct slice name = audit_json_text(item, "name");
        if (!find_secret(application->document, name) &&
            !text_list_add(&application->unlisted_secrets, name.data))
            return error_set(error, "out of memory");
    }
    return true;
}

/* The outcome is loaded as the proxy would load it, so that no file can leave a home unusable. */
static bool apply_document(struct call *call, struct store_txn *txn, struct change *change)
{
    struct application *application = change->context;
    struct error *error = &call->error;
    text_list_clear(&application->changes);
    snapshot_release(&application->after);
    SCOPED(json_free) cJSON *before = policy_export(txn, error);
    if (!before)
        return false;
    text_list_clear(&application->doubts);
    if (!policy_apply(application->document, txn, change->now_ms, error) ||
        !doubts_check_file(application->document, &application->doubts, error))
        return error_prefix(error, "%s", call->operands[0]);
    application->after = snapshot_preview(txn, error);
    SCOPED(json_free) cJSON *after = application->after ? policy_export(txn, error) : NULL;
    if (!after || !policy_compare(before, after, &application->changes, error) ||
        !note_unlisted(application, after, error))
        return false;
    for (size_t i = 0; i < application->changes.count; i++)
        buffer_printf(&change->detail, "%s%s", i ? "; " : "", application->changes.items[i]);
    change->needless = !application->changes.count;

    const struct scan_rules rules = {.shared = snapshot_matcher(application->after)};
    return (!change->detail.failed &&
            scan_text(&rules, buffer_view(&change->detail)) == SCAN_CLEAN) ||
           error_set(error, "%s: a name or a setting holds a real secret", call->operands[0]);
}

static bool rehearse(struct call *call, const struct home *home, struct application *application,
                     int64_t since_ms)
{
    struct change change = {
        .context = application, .now_ms = clock_wall_ms(), .detail = BUFFER_UP_TO(OUTPUT_MAX)};
    struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, &call->error);
    application->before = txn ? snapshot_preview(txn, &call->error) : NULL;
    bool applies = application->before && apply_document(call, txn, &change);
    store_abort(&txn);
    buffer_release(&change.detail);
    application->replay.before = application->before;
    application->replay.after = application->after;
    const struct audit_query query = {.since_ms = since_ms, .limit = REPLAYED_MAX};
    return applies && replay_log(&application->replay, home, query, &call->error);
}

static const char *const columns[] = {"before", "after", "agent", "method", "url"};

static bool print_json(struct call *call, const struct application *application)
{
    SCOPED(buffer_release) struct buffer printed = BUFFER_UP_TO(OUTPUT_MAX);
    struct json_writer json = {&printed, .is_indented = true};
    json_open(&json, NULL, '{');
    json_open(&json, "changes", '[');
    for (size_t i = 0; i < application->changes.count; i++)
        json_string(&json, NULL, application->changes.items[i]);
    json_close(&json, ']');
    json_open(&json, "requests", '[');
    const struct counter_map *differences = &application->replay.differences;
    for (size_t i = 0; i < differences->count; i++) {
        json_open(&json, NULL, '{');
        struct slice rest = slice_of(differences->rows[i]->text);
        for (size_t k = 0; k < COUNT_OF(columns); k++) {
            SCOPED(buffer_release) struct buffer cell = BUFFER_UP_TO(OUTPUT_MAX);
            buffer_append(&cell, slice_cut(&rest, '\t'));
            json_string(&json, columns[k], buffer_string(&cell));
        }
        json_number(&json, "count", differences->rows[i]->count);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
    return output_json(&json, &call->error);
}

static void add_row(struct table *table, struct slice count, struct slice cells)
{
    table_add_cell(table, count);
    while (cells.length)
        table_add_cell(table, slice_cut(&cells, '\t'));
    table_end_row(table);
}

static bool print_replay(const struct replay *replay, struct error *error)
{
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    add_row(&table, SLICE("COUNT"), SLICE("BEFORE\tAFTER\tAGENT\tMETHOD\tURL"));
    uint64_t total = replay->differences.left_out;
    for (size_t i = 0; i < replay->differences.count; i++) {
        const struct counter_map_row *row = replay->differences.rows[i];
        total += row->count;
        buffer_append_number(&text, row->count);
        add_row(&table, buffer_view(&text), slice_of(row->text));
        buffer_clear(&text);
    }
    buffer_printf(&text, "\n%" PRIu64 " of %" PRIu64 " recent requests would be decided otherwise",
                  total, replay->requests);
    return output_line(buffer_string(&text), error) && (!total || table_print(&table, error));
}

static bool print_outcome(struct call *call, const struct application *application)
{
    for (size_t i = 0; i < application->unlisted_secrets.count; i++)
        text_notice("the secret %s is not in the file, and stays; 'coatcheck secret rm' removes it",
                    application->unlisted_secrets.items[i]);
    for (size_t i = 0; i < application->doubts.count; i++)
        text_notice("warning: %s", application->doubts.items[i]);
    if (call_switch(call, &json_option, false))
        return print_json(call, application);
    if (!application->changes.count) {
        text_notice("nothing to change");
        return true;
    }
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    for (size_t i = 0; i < application->changes.count; i++) {
        text_append_printable(&text, slice_of(application->changes.items[i]));
        buffer_append_byte(&text, '\n');
    }
    return output_text(&text, &call->error) &&
           (!application->before || print_replay(&application->replay, &call->error));
}

static bool run_apply(struct call *call)
{
    bool is_dry = call_switch(call, &dry_run_option, false);
    const char *since = call_value(call, &since_option);
    if (since && !is_dry)
        return call_misuse(call, "--since goes with --dry-run");
    int64_t since_ms = 0;
    struct error error;
    if (!moment_parse(since ? since : "7d", clock_wall_ms(), &since_ms, &error))
        return call_misuse(call, "--since %s", error.text);
    /* First, so that an error that quotes the file is checked for secrets. */
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(application_release)
    struct application application = {
        .document = home ? policy_read(call->operands[0], &call->error) : NULL};
    if (!application.document)
        return false;
    struct change change = {"apply", "policy", "file", apply_document, .context = &application};
    return (is_dry ? rehearse(call, home, &application, since_ms)
                   : change_make(call, home, &change)) &&
           print_outcome(call, &application);
}

const struct command policy_apply_command = {
    .name = "policy apply",
    .operands = "FILE",
    .summary = "Make the policy what a file says, all at once, and print the difference",
    .details = "FILE is as 'policy export' prints it; - is stdin. Agents, rules and captures that\n"
               "its lists leave out are removed. Secrets must have been added, and always stay.",
    .example = "coatcheck policy apply policy.json --dry-run",
    .options = OPTIONS(&dry_run_option, &since_option, &json_option),
    .run = run_apply,
};
